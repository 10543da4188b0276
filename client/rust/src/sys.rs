//! ug_tune/c_api.h.

use std::os::raw::{c_char, c_int, c_void};

pub type Status = c_int;
pub const OK: Status = 0;
pub const BAD_INPUT: Status = 1;
pub const MISSING: Status = 3;
pub const PENDING: Status = 4;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Notation,
    File,
    Protobuf,
    SsaJson,
}

#[repr(C)]
pub enum Kind {
    Buffer,
    Integer,
    Real,
}

#[repr(C)]
pub struct Request([u8; 0]);

#[repr(C)]
pub struct Function([u8; 0]);

#[repr(C)]
pub struct Parameter {
    pub name: *const c_char,
    pub dtype: *const c_char,
    pub rank: usize,
    pub shape: *const i64,
    pub scalar: bool,
    pub input: bool,
    pub output: bool,
    pub partly_written: bool,
    pub constant: bool,
}

#[repr(C)]
pub struct Size {
    pub name: *const c_char,
    pub begin: i64,
    pub end: i64,
    pub typical: i64,
    pub parameter: usize,
    pub dimension: usize,
}

#[repr(C)]
pub struct Info {
    pub name: *const c_char,
    pub fingerprint: *const c_char,
    pub schedule: *const c_char,
    pub parameter_count: usize,
    pub parameters: *const *const Parameter,
    pub size_count: usize,
    pub sizes: *const *const Size,
    pub workspace_bytes: u64,
    pub alignment: u32,
    pub open_ended: bool,
    pub on_gpu: bool,
    pub tuned: bool,
    pub cached: bool,
    pub noisy: bool,
    pub key: *const c_char,
    pub device: *const c_char,
    pub time_us: f64,
    pub default_time_us: f64,
}

#[repr(C)]
pub struct Argument {
    pub kind: Kind,
    pub address: *const c_void,
    pub rank: usize,
    pub shape: *const i64,
    pub strides: *const i64,
    pub integer: i64,
    pub real: f64,
}

extern "C" {
    pub fn free(memory: *mut c_void);

    pub fn ug_tune_error() -> *const c_char;

    pub fn ug_tune_request_new(
        form: Form,
        source: *const u8,
        bytes: usize,
        request: *mut *mut Request,
    ) -> Status;
    pub fn ug_tune_request_free(request: *mut Request);
    pub fn ug_tune_request_set(
        request: *mut Request,
        option: *const c_char,
        value: *const c_char,
    ) -> Status;
    pub fn ug_tune_request_set_size(
        request: *mut Request,
        size: *const c_char,
        value: i64,
    ) -> Status;
    pub fn ug_tune_request_set_range(
        request: *mut Request,
        size: *const c_char,
        begin: i64,
        end: i64,
    ) -> Status;
    pub fn ug_tune_request_set_strides(
        request: *mut Request,
        buffer: *const c_char,
        strides: *const c_char,
    ) -> Status;
    pub fn ug_tune_request_define(
        request: *mut Request,
        name: *const c_char,
        value: *const c_char,
    ) -> Status;
    pub fn ug_tune_request_set_sample(
        request: *mut Request,
        input: *const c_char,
        dtype: *const c_char,
        shape: *const i64,
        rank: usize,
        data: *const u8,
        bytes: usize,
    ) -> Status;

    pub fn ug_tune_tune(request: *const Request, function: *mut *mut Function) -> Status;
    pub fn ug_tune_lookup(request: *const Request, function: *mut *mut Function) -> Status;
    pub fn ug_tune_compile(
        request: *const Request,
        best: bool,
        function: *mut *mut Function,
    ) -> Status;
    pub fn ug_tune_start(request: *const Request, function: *mut *mut Function) -> Status;
    pub fn ug_tune_wait(function: *const Function, seconds: f64) -> Status;
    pub fn ug_tune_function_free(function: *mut Function);

    pub fn ug_tune_save(function: *const Function, path: *const c_char) -> Status;
    pub fn ug_tune_load(path: *const c_char, function: *mut *mut Function) -> Status;
    pub fn ug_tune_serialize(
        function: *const Function,
        data: *mut *mut u8,
        bytes: *mut usize,
    ) -> Status;
    pub fn ug_tune_deserialize(
        data: *const u8,
        bytes: usize,
        function: *mut *mut Function,
    ) -> Status;

    pub fn ug_tune_describe(function: *const Function, info: *mut *const Info) -> Status;
    pub fn ug_tune_shape_at(
        function: *const Function,
        parameter: usize,
        sizes: *const i64,
        size_count: usize,
        shape: *mut i64,
    ) -> Status;
    pub fn ug_tune_workspace_bytes_at(
        function: *const Function,
        sizes: *const i64,
        size_count: usize,
        bytes: *mut u64,
    ) -> Status;
    pub fn ug_tune_bind(
        function: *const Function,
        names: *const *const c_char,
        arguments: *const Argument,
        count: usize,
        bound: *mut *mut Function,
    ) -> Status;
    pub fn ug_tune_launch(
        function: *const Function,
        arguments: *const Argument,
        count: usize,
        options: *const crate::LaunchOptions,
    ) -> Status;
}
