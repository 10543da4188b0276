//! Tuned compute kernels, over ug-tune's C library.
//!
//! ```
//! use ug_tune::{input, output, scalar, Request, Schedule};
//!
//! let scaled = Request::notation(
//!     "size N = 100 in 1..1001
//!      kernel scaled(x: f32[N], k: f32) -> (y: f32[N]) {
//!        axis i: N
//!        y[i] = k * x[i]
//!      }",
//! )
//! .device("cpu")
//! .compile(Schedule::Best)?;
//!
//! let mut y = [0f32; 3];
//! scaled.launch([input(&[1f32, 2., 3.]), scalar(0.5), output(&mut y)])?;
//! assert_eq!(y, [0.5, 1., 1.5]);
//! # Ok::<(), ug_tune::Error>(())
//! ```
//!
//! A launch checks each slice's type and length, and every kernel is proven to stay within its
//! shapes, whatever its data. An output is a `&mut`, so it cannot be another argument too:
//!
//! ```compile_fail,E0502
//! # fn call(scaled: &ug_tune::Function) {
//! # use ug_tune::{input, output, scalar};
//! let mut x = [0f32; 3];
//! scaled.launch([input(&x), scalar(0.5), output(&mut x)]);
//! # }
//! ```
//!
//! The daemon is trusted as a compiler is. What cannot be checked is `unsafe`: loading a saved
//! file, and launching on a GPU's addresses.
#![warn(missing_docs, unsafe_op_in_unsafe_fn)]

mod argument;
mod bound;
mod element;
mod error;
mod function;
mod info;
mod request;
mod sys;

pub use argument::{input, output, scalar, Argument, Scalar};
pub use bound::Bound;
pub use element::{Bf16, Element, F16};
pub use error::{Error, ErrorKind, Result};
pub use function::{Function, LaunchOptions};
pub use info::{Info, Parameter, Size};
pub use request::{Request, Schedule};
