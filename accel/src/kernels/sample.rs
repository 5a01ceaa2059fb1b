//! The number types that a voxel can have.

/// An integer of 8 to 64 bits, `f32` or `f64`.
pub trait Sample: Copy + Default + PartialOrd + Send + Sync + sealed::Sealed + 'static {
    /// Returns the nearest `f32`.
    fn to_f32(self) -> f32;

    /// Returns the nearest `f64`.
    fn to_f64(self) -> f64;

    /// Returns an unsigned number of the same width, which sorts as the value does. It is not for
    /// NaN.
    fn to_key(self) -> u64;

    /// Creates the value that has this [key](Self::to_key).
    fn from_key(key: u64) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! samples {
    ($($type:ty: |$value:ident| $to_key:expr, |$key:ident| $from_key:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Sample for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn to_key(self) -> u64 {
                let $value = self;
                u64::from($to_key)
            }

            #[inline(always)]
            fn from_key($key: u64) -> Self {
                $from_key
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty, $unsigned:ty;)*) => {
        samples! {$(
            $type: |value| (value ^ <$type>::MIN) as $unsigned, |key| key as $type ^ <$type>::MIN;
        )*}
    };
}

/// A float's bits sort as it does once the sign is flipped, and all bits of a negative one.
macro_rules! floats {
    ($($type:ty, $signed:ty;)*) => {
        samples! {$(
            $type: |value| {
                let bits = value.to_bits() as $signed;
                (if bits < 0 { !bits } else { bits ^ <$signed>::MIN }).cast_unsigned()
            }, |key| {
                let key = key as $signed;
                let bits = if key < 0 { key ^ <$signed>::MIN } else { !key };
                <$type>::from_bits(bits.cast_unsigned())
            };
        )*}
    };
}

integers! { u8, u8; u16, u16; u32, u32; u64, u64; i8, u8; i16, u16; i32, u32; i64, u64; }
floats! { f32, i32; f64, i64; }
