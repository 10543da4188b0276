use std::marker::PhantomData;
use std::{mem, ptr};

use crate::error::refuse;
use crate::{sys, Element, Parameter, Result};

/// A scalar's value. The launch checks that it fits its parameter's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// For any parameter.
    Integer(i64),
    /// For a float.
    Real(f64),
}

macro_rules! scalars {
    ($variant:ident: $($type:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Scalar::$variant(value.into())
            }
        }
    )*};
}

scalars!(Integer: bool, i8, u8, i16, u16, i32, u32, i64);
scalars!(Real: f32, f64);

#[derive(Debug)]
struct Memory {
    start: *const u8,
    length: usize,
    dtype: &'static str,
    element_bytes: usize,
    writable: bool,
    in_slice: bool,
}

#[derive(Debug)]
enum Value {
    Scalar(Scalar),
    Buffer(Memory),
}

/// A scalar, or a borrowed buffer.
#[derive(Debug)]
pub struct Argument<'a> {
    value: Value,
    shape: Option<Vec<i64>>,
    strides: Option<Vec<i64>>,
    offset: usize,
    borrow: PhantomData<&'a ()>,
}

/// A buffer that the kernel only reads.
pub fn input<T: Element>(data: &[T]) -> Argument<'_> {
    Argument::buffer(data.as_ptr(), data.len(), false, true)
}

/// A buffer that the kernel writes, or updates in place.
pub fn output<T: Element>(data: &mut [T]) -> Argument<'_> {
    Argument::buffer(data.as_mut_ptr(), data.len(), true, true)
}

/// A number, passed by value.
pub fn scalar(value: impl Into<Scalar>) -> Argument<'static> {
    Argument::new(Value::Scalar(value.into()))
}

/// No kernel takes a length as large as the one that this ends at.
pub(crate) fn signed(length: usize) -> i64 {
    length.try_into().unwrap_or(i64::MAX)
}

impl Argument<'_> {
    /// `length` elements at an address, such as a GPU's. Only
    /// [`Function::launch_raw`](crate::Function::launch_raw) takes it.
    pub fn raw<T: Element>(address: *mut T, length: usize) -> Self {
        Self::buffer(address, length, true, false)
    }

    /// It is dense and row-major. Only a buffer of several dimensions that gives a run-time size
    /// needs this.
    #[must_use]
    pub fn shape(mut self, shape: &[usize]) -> Self {
        self.shape = Some(shape.iter().copied().map(signed).collect());
        self
    }

    /// Its element at `[i, j]` is the buffer's at `offset + i * strides[0] + j * strides[1]`. The
    /// first launch with a new layout waits for a daemon to build it.
    #[must_use]
    pub fn view(mut self, offset: usize, shape: &[usize], strides: &[isize]) -> Self {
        self.offset = offset;
        self.strides = Some(strides.iter().map(|&stride| stride as i64).collect());
        self.shape(shape)
    }

    fn new(value: Value) -> Self {
        Argument { value, shape: None, strides: None, offset: 0, borrow: PhantomData }
    }

    fn buffer<T: Element>(start: *const T, length: usize, writable: bool, in_slice: bool) -> Self {
        let (start, dtype, element_bytes) = (start.cast(), T::DTYPE, mem::size_of::<T>());
        Self::new(Value::Buffer(Memory { start, length, dtype, element_bytes, writable, in_slice }))
    }

    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.value, Value::Buffer(Memory { in_slice: false, .. }))
    }

    /// The length of a dimension, if the caller's own words give it.
    pub(crate) fn length(&self, rank: usize, dimension: usize) -> Option<i64> {
        match (&self.shape, &self.value) {
            (Some(shape), _) if shape.len() == rank => Some(shape[dimension]),
            (None, Value::Buffer(memory)) if rank == 1 => Some(signed(memory.length)),
            _ => None,
        }
    }

    /// Refuses it unless all of `needed` lies in its memory. With `at_least`, that is flat, and may
    /// be longer. The result points into `self` and `needed`.
    pub(crate) fn checked(
        &self,
        parameter: &Parameter,
        needed: &[i64],
        at_least: bool,
    ) -> Result<sys::Argument> {
        let name = &parameter.name;
        let none = sys::Argument {
            kind: sys::Kind::Buffer,
            address: ptr::null(),
            rank: 0,
            shape: ptr::null(),
            strides: ptr::null(),
            integer: 0,
            real: 0.0,
        };
        let memory = match (&self.value, parameter.scalar) {
            (&Value::Scalar(Scalar::Integer(integer)), true) => {
                return Ok(sys::Argument { kind: sys::Kind::Integer, integer, ..none })
            }
            (&Value::Scalar(Scalar::Real(real)), true) => {
                return Ok(sys::Argument { kind: sys::Kind::Real, real, ..none })
            }
            (Value::Scalar(_), false) => return refuse(format!("`{name}` needs a buffer")),
            (Value::Buffer(_), true) => return refuse(format!("`{name}` needs a scalar")),
            (Value::Buffer(memory), false) => memory,
        };
        if memory.dtype != parameter.dtype {
            return refuse(format!(
                "`{name}` holds {}, and needs {}",
                memory.dtype, parameter.dtype
            ));
        }
        if parameter.output && !memory.writable {
            return refuse(format!("`{name}` is written to: pass it with `output`"));
        }
        if let Some(shape) = self.shape.as_ref().filter(|shape| !at_least && *shape != needed) {
            return refuse(format!("`{name}` has the shape {shape:?}, and needs {needed:?}"));
        }
        match &self.strides {
            Some(_) if at_least => {
                return refuse(format!(
                    "`{name}` cannot be a view: ug's languages take flat buffers"
                ))
            }
            Some(strides) => self.require_view_within(name, memory, needed, strides)?,
            None => require_length(name, memory, needed, at_least)?,
        }
        Ok(sys::Argument {
            address: memory
                .start
                .wrapping_add(self.offset.wrapping_mul(memory.element_bytes))
                .cast(),
            rank: needed.len(),
            shape: needed.as_ptr(),
            strides: self.strides.as_ref().map_or(ptr::null(), |strides| strides.as_ptr()),
            ..none
        })
    }

    fn require_view_within(
        &self,
        name: &str,
        memory: &Memory,
        shape: &[i64],
        strides: &[i64],
    ) -> Result<()> {
        if strides.len() != shape.len() {
            return refuse(format!(
                "`{name}` has {} dimensions and {} strides",
                shape.len(),
                strides.len()
            ));
        }
        let (mut first, mut last) = (self.offset as i128, self.offset as i128);
        for (&length, &stride) in shape.iter().zip(strides) {
            let reach = i128::from(length - 1) * i128::from(stride);
            let end = if reach < 0 { &mut first } else { &mut last };
            *end = end.saturating_add(reach);
        }
        if shape.contains(&0) || (first >= 0 && last < memory.length as i128) {
            return Ok(());
        }
        refuse(format!(
            "the view `{name}` reaches from element {first} to {last}, and its buffer has {}",
            memory.length
        ))
    }
}

fn require_length(name: &str, memory: &Memory, shape: &[i64], at_least: bool) -> Result<()> {
    let count = shape.iter().fold(1i128, |count, &length| count.saturating_mul(length.into()));
    let length = memory.length as i128;
    if length == count || (at_least && length > count) {
        return Ok(());
    }
    let bound = if at_least { "at least " } else { "" };
    refuse(format!("`{name}` has {length} elements, and needs {bound}{count}"))
}
