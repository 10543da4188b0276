/// The bits of an `f16`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct F16(pub u16);

/// The bits of a `bf16`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bf16(pub u16);

mod sealed {
    pub trait Sealed {}
}

/// What a buffer may hold. No other crate can add a type, since launches trust its size.
pub trait Element: Copy + sealed::Sealed {
    /// Its name in the notation.
    const DTYPE: &'static str;
}

macro_rules! elements {
    ($($type:ty: $name:literal),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: &'static str = $name;
        }
    )*};
}

elements!(F16: "f16", Bf16: "bf16", f32: "f32", f64: "f64", bool: "bool");
elements!(i8: "i8", u8: "u8", i16: "i16", i32: "i32", u32: "u32", i64: "i64");
