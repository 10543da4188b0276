//! These use the daemon of $UG_TUNE_HOME, which tests/python/test_rust.py makes a new one.

use std::time::Duration;
use std::{env, fs, process, thread};

use ug_tune::{input, output, scalar, Argument, Bf16, ErrorKind, Function, Request, Schedule};

const ROW_SUMS: &str = "size R = 4 in 1..9
kernel row_sums(x: f32[R, 3], k: i8) -> (y: f32[R], total: f32[]) {
  axis r: R, c: 3
  y[r] = f32(k) * sum[c](x[r, c])
  total[] = sum[r, c](x[r, c])
}";
const X: [f32; 6] = [1., 2., 3., 4., 5., 6.];

fn compiled(text: &str) -> Function {
    Request::notation(text).device("cpu").compile(Schedule::Default).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: ug_tune::Result<T>, why: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadInput, "{error}");
    assert!(error.to_string().contains(why), "{error}");
}

fn sums(function: &Function, x: Argument) -> ug_tune::Result<[f32; 2]> {
    let mut y = [0f32; 2];
    function.launch([x, scalar(2), output(&mut y), output(&mut [0f32])]).map(|()| y)
}

#[test]
fn runs_on_slices_and_views_from_several_threads() {
    let function = compiled(ROW_SUMS);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(sums(&function, input(&X).shape(&[2, 3])), Ok([12., 30.])));
        scope.spawn(|| {
            assert_eq!(sums(&function, input(&X).view(5, &[2, 3], &[-1, -2])), Ok([24., 18.]))
        });
    });
    let info = function.info().unwrap();
    assert_eq!((info.name.as_str(), info.tuned, info.fingerprint.len()), ("row_sums", false, 64));
    assert_eq!((info.sizes[0].range.clone(), &info.parameters[0].shape), (1..9, &vec![8, 3]));
    assert!(info.parameters[1].scalar && info.parameters[3].output);
    assert_eq!(function.shape_at(2, &[5]), Ok(vec![5]));
    assert_refused(function.shape_at(4, &[5]), "no parameter 4");
    assert!(function.workspace_bytes_at(&[5]).unwrap() <= info.workspace_bytes);
}

#[test]
fn nothing_runs_unless_it_stays_within_its_slices() {
    let function = compiled(ROW_SUMS);
    for (x, why) in [
        (input(&X), "`x` needs a shape of 2 dimensions"),
        (input(&X).shape(&[]), "`x` needs a shape of 2 dimensions"),
        (input(&X[..5]).shape(&[2, 3]), "`x` has 5 elements, and needs 6"),
        (input(&X).shape(&[2, 2]), "`x` has the shape [2, 2], and needs [2, 3]"),
        (input(&[0f32; 9]).shape(&[3, 3]), "`y` has 2 elements, and needs 3"),
        (input(&X).shape(&[usize::MAX, 3]), "tuned for 1..9"),
        (input(&[0u8; 6]).shape(&[2, 3]), "`x` holds u8, and needs f32"),
        (input(&X).view(1, &[2, 3], &[3, 1]), "from element 1 to 6"),
        (input(&X).view(2, &[2, 3], &[-3, 1]), "from element -1 to 4"),
        (input(&X).view(0, &[2, 3], &[isize::MAX, isize::MIN]), "reaches from"),
        (input(&X).view(usize::MAX, &[2, 3], &[0, 0]), "reaches from"),
        (input(&X).view(0, &[2, 3], &[1]), "2 dimensions and 1 strides"),
        (scalar(1).shape(&[2, 3]), "`x` needs a buffer"),
        (Argument::raw(4 as *mut f32, 6).shape(&[2, 3]), "needs `launch_raw`"),
    ] {
        assert_refused(sums(&function, x), why);
    }
    let x = || input(&X).shape(&[2, 3]);
    let (mut y, mut total) = ([7f32; 2], [7f32]);
    let mut with = |k, total| function.launch([x(), k, output(&mut y), total]);
    assert_refused(with(scalar(1), output(&mut [0f32; 0])), "`total` has 0 elements");
    assert_refused(with(scalar(1), input(&[0f32])), "`total` is written to");
    assert_refused(with(input(&[1i8]), input(&[0f32])), "`k` needs a scalar");
    assert_refused(with(scalar(200), output(&mut total)), "fits i8");
    assert_refused(function.launch([x()]), "takes 4 arguments");
    let one_place = output(&mut y).view(0, &[2], &[0]);
    assert_refused(function.launch([x(), scalar(1), one_place, output(&mut total)]), "overlap");
    assert_eq!((y, total), ([7.; 2], [7.]));
}

#[test]
fn bound_inputs_are_checked_and_left_out_of_launches() {
    let function = compiled(
        "size R = 2 in 1..9
        kernel product(x: f32[R, 3], const w: f32[3]) -> (y: f32[R]) {
          axis r: R, c: 3
          y[r] = sum[c](x[r, c] * w[c])
        }",
    );
    assert!(function.info().unwrap().parameters[1].constant);
    let mut y = [0f32; 2];
    let weights = function.bind([("w", input(&X[..3]))]).unwrap();
    weights.launch([input(&X).shape(&[2, 3]), output(&mut y)]).unwrap();
    assert_eq!(y, [14., 32.]);
    let rows = function.bind([("x", input(&X).shape(&[2, 3]))]).unwrap();
    assert!(rows.info().unwrap().sizes.is_empty());
    rows.launch([input(&[1f32; 3]), output(&mut y)]).unwrap();
    assert_eq!(y, [6., 15.]);
    assert_refused(rows.launch([input(&X[..3]), output(&mut y[..1])]), "`y` has 1 elements");

    assert_refused(function.bind([("w", input(&X[..2]))]), "`w` has the shape (2)");
    assert_refused(function.bind([("w", input(&X[..2]).shape(&[3]))]), "`w` has 2 elements");
    assert_refused(function.bind([("x", input(&X))]), "`x` has 6 elements");
    assert_refused(function.bind([("y", output(&mut y))]), "`y` is written to");
    assert_refused(function.bind([("z", scalar(1))]), "no parameter `z`");
}

#[test]
fn indices_from_data_reach_nothing_outside() {
    let function = compiled(
        "kernel mark(ids: i64[3], one: bf16[]) -> (y: bf16[2]) {\naxis t: 3\ny[ids[t]] = one[]\n}",
    );
    let mut y = [Bf16(0); 4];
    let one = [Bf16(0x3f80)];
    function.launch([input(&[-1i64, 1, 2]), input(&one), output(&mut y[1..3])]).unwrap();
    assert_eq!(y, [Bf16(0), Bf16(0), one[0], Bf16(0)]);
}

#[test]
fn an_ssa_takes_flat_buffers_that_are_long_enough() {
    let ssa = include_str!("../../../examples/center_rows.json");
    let function = Request::ssa_json(ssa, 2, 64).device("cpu").compile(Schedule::Default).unwrap();
    let x: Vec<f32> = (0..130).map(|i| i as f32).collect();
    let mut y = [0f32; 130];
    function.launch([input(&x), output(&mut y)]).unwrap();
    assert_eq!(y[126..], [30.5, 31.5, 0., 0.]);
    assert_refused(function.launch([input(&x), output(&mut y[..127])]), "needs at least 128");
    let view = input(&x).view(129, &[1], &[1]);
    assert_refused(function.launch([view, output(&mut y)]), "flat buffers");
}

#[test]
fn tunes_looks_up_saves_and_loads() {
    let request = Request::notation(ROW_SUMS)
        .device("cpu")
        .range("R", 2..4)
        .sample("x", &X, &[2, 3])
        .trials(1);
    assert!(request.lookup().unwrap().is_none());
    let started = request.start().unwrap();
    assert_eq!(started.wait(Duration::MAX), Ok(true));
    let info = started.info().unwrap();
    assert!(info.tuned && info.time_us > 0. && info.key.len() == 64);
    assert_eq!(request.compile(Schedule::Best).unwrap().info().unwrap().key, info.key);
    assert!(!request.compile(Schedule::Default).unwrap().info().unwrap().tuned);

    let path = env::temp_dir().join(format!("ug-tune-rust-{}.ugk", process::id()));
    request.lookup().unwrap().unwrap().save(&path).unwrap();
    let loaded = unsafe { Function::load(&path) }.unwrap();
    fs::remove_file(path).unwrap();
    let bytes = loaded.to_bytes().unwrap();
    let again = unsafe { Function::from_bytes(&bytes) }.unwrap();
    assert_eq!(sums(&again, input(&X).shape(&[2, 3])), Ok([12., 30.]));
    assert_refused(unsafe { Function::from_bytes(&bytes[..bytes.len() - 1]) }, "damaged");
}

#[test]
fn the_first_bad_option_is_reported() {
    let request = || Request::notation(ROW_SUMS).device("cpu");
    assert_refused(request().option("speed", 1).trials(1).tune(), "no option `speed`");
    assert_refused(request().option("trials", -1).tune(), "whole number");
    assert_refused(request().option("tf32", 1).tune(), "true or false");
    assert_refused(request().size("R\0", 1).lookup(), "has a 0 in it");
    assert_refused(request().sample("x", &X, &[3, 3]).tune(), "which is not f32[3, 3]");
    assert_refused(request().strides("z", "1").lookup(), "z");
    assert_refused(Request::notation("kernel 1").tune(), ":1:8:");
    assert_refused(Request::protobuf(b"\xff").tune(), "not a serialized");
    assert_refused(Request::file("no-such.ug").tune(), "no-such.ug");
}
