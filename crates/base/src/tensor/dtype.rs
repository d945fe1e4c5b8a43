//! Element types, numbered and named as TensorFlow's.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $size:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum DType {
            $(#[doc = concat!("TensorFlow's `", $name, "`.")] $variant = $code,)*
            /// One of TensorFlow's types that a graph may mention but that nothing here computes with.
            Other(u8) = 0,
        }

        impl DType {
            /// The dtype that has TensorFlow's `DataType` number `code`.
            #[inline]
            pub fn from_code(code: i32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => (0..100).contains(&code).then_some(Self::Other(code as u8)),
                }
            }

            /// The dtype that has a name such as `float32`.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// TensorFlow's `DataType` number.
            #[inline(always)]
            pub fn code(self) -> i32 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code.into(),
                }
            }

            /// The bytes of one element, which for a string are its address and its length; 0 for a type with no elements.
            #[inline]
            pub fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                    Self::Other(_) => 0,
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.write_str($name),)*
                    Self::Other(code) => match usize::from(*code).checked_sub(24).and_then(|at| LACKED.get(at)) {
                        Some(name) => f.write_str(name),
                        None => write!(f, "dtype number {code}"),
                    },
                }
            }
        }
    };
}

/// The names of TensorFlow's dtypes from number 24 on, with which nothing computes.
const LACKED: [&str; 9] = [
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2fnuz",
    "int4",
    "uint4",
    "int2",
    "uint2",
];

dtypes! {
    F32 = 1, "float32", 4;
    F64 = 2, "float64", 8;
    I32 = 3, "int32", 4;
    U8 = 4, "uint8", 1;
    I16 = 5, "int16", 2;
    I8 = 6, "int8", 1;
    String = 7, "string", 16;
    C64 = 8, "complex64", 8;
    I64 = 9, "int64", 8;
    Bool = 10, "bool", 1;
    QI8 = 11, "qint8", 1;
    QU8 = 12, "quint8", 1;
    QI32 = 13, "qint32", 4;
    BF16 = 14, "bfloat16", 2;
    QI16 = 15, "qint16", 2;
    QU16 = 16, "quint16", 2;
    U16 = 17, "uint16", 2;
    C128 = 18, "complex128", 16;
    F16 = 19, "float16", 2;
    Resource = 20, "resource", 0;
    Variant = 21, "variant", 0;
    U32 = 22, "uint32", 4;
    U64 = 23, "uint64", 8;
}

impl DType {
    /// Whether it is float16, bfloat16, float32 or float64.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is float16 or bfloat16, which are computed with as float32.
    #[inline]
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The integer type that holds the codes of a quantised type, which nothing computes with until it is dequantised.
    pub fn codes(self) -> Option<Self> {
        match self {
            Self::QI8 => Some(Self::I8),
            Self::QU8 => Some(Self::U8),
            Self::QI16 => Some(Self::I16),
            Self::QU16 => Some(Self::U16),
            Self::QI32 => Some(Self::I32),
            _ => None,
        }
    }

    /// Whether its elements are numbers or bools, which are plain data.
    #[inline]
    pub fn is_numeric(self) -> bool {
        self.size() > 0 && self != Self::String
    }

    /// The alignment of its elements.
    #[inline]
    pub fn align(self) -> usize {
        self.real().size().min(align_of::<u64>())
    }

    /// Whether it is an integer type, signed or not.
    #[inline]
    pub fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is an unsigned integer type.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether it is complex64 or complex128.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a complex number's parts; any other type is its own.
    #[inline]
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: NoUninit + CheckedBitPattern + Default + PartialEq + fmt::Debug + Send + Sync {
    /// The dtype of a tensor of this type.
    const DTYPE: DType;

    /// The nearest value, as `as` gives it.
    fn from_f64(value: f64) -> Self;

    /// The value, or its real part, as `as` gives it.
    fn to_f64(self) -> f64;
}

macro_rules! elements {
    ($($t:ty = $dtype:ident, $from:expr, $to:expr;)*) => {$(
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }
        }
    )*};
    ($($t:ty = $dtype:ident),*) => { elements!($($t = $dtype, |x| x as $t, |x| x as f64;)*); };
}

elements!(f32 = F32, f64 = F64, i8 = I8, i16 = I16, i32 = I32, i64 = I64, u8 = U8, u16 = U16, u32 = U32, u64 = U64);
elements! {
    bool = Bool, |x| x != 0.0, f64::from;
    f16 = F16, f16::from_f64, f16::to_f64;
    bf16 = BF16, bf16::from_f64, bf16::to_f64;
    Complex32 = C64, |x| Complex32::from(x as f32), |x: Complex32| f64::from(x.re);
    Complex64 = C128, Complex64::from, |x: Complex64| x.re;
}

/// Evaluates `$body` with `$T` as the [`Element`] type of a dtype, or `$other` for a dtype that has none.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr, _ => $other:expr) => {
        $crate::tensor::with_number!(@ $dtype, $T, $body, $other, F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, Bool bool, F16 $crate::tensor::f16, BF16 $crate::tensor::bf16,
            C64 $crate::tensor::Complex32, C128 $crate::tensor::Complex64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $other:expr, $($variant:ident $t:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $T = $t;
                $body
            })*
            _ => $other,
        }
    };
}

/// Evaluates `$body` with `$T` as a plain type of `$bytes` bytes, for code that only moves elements.
#[macro_export]
macro_rules! with_width {
    ($bytes:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_width!(@ $bytes, $T, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64, _ => [u64; 2])
    };
    (@ $bytes:expr, $T:ident, $body:expr, $($size:pat => $t:ty),*) => {
        match $bytes {
            $($size => {
                type $T = $t;
                $body
            })*
        }
    };
}
