//! Numbers written as text, and read from it.

use std::fmt::Write;
use std::str::FromStr;

use bytemuck::Pod;

use super::{elementwise, for_each_row, map_strings, measure, trim};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::{Complex64, DType, Element, Str, TensorView};
use ir::{Builder, Kernel, Val};
use runtime::TextWriter;

pub const OPS: &[OpDef] = &[
    op(
        "AsString(input: T) -> (output: string) {precision=-1, scientific=false, shortest=false, width=-1, fill=''}",
        as_string,
    ),
    op("StringToNumber(string_tensor: string) -> (output: out_type) {out_type=float32}", |b, c| {
        parse_all(b, c[0], c.dtype("out_type")?)
    }),
];

/// The number that a string spells, perhaps between spaces.
pub fn parse<T: Element + FromStr>(string: &[u8]) -> Result<T> {
    let number = str::from_utf8(trim(string)).ok().and_then(|word| word.parse().ok().or_else(|| hexadecimal(word)));
    number.ok_or_else(|| error!(Failed, "{:#?} is no {}", Str::new(string), T::DTYPE))
}

/// A float may also be a whole number such as `-0x1F`.
fn hexadecimal<T: Element>(word: &str) -> Option<T> {
    let (sign, unsigned) = word.strip_prefix('-').map_or((1.0, word.trim_start_matches('+')), |rest| (-1.0, rest));
    let digits = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")).filter(|_| T::DTYPE.is_float())?;
    Some(T::from_f64(sign * u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))? as f64))
}

/// Writes the number of `dtype` that a string spells to an element's bytes.
pub fn parse_into(string: &[u8], dtype: DType, element: &mut [u8]) -> Result<()> {
    fn put<T: Element + FromStr + Pod>(string: &[u8], element: &mut [u8]) -> Result<()> {
        element.copy_from_slice(bytemuck::bytes_of(&parse::<T>(string)?));
        Ok(())
    }
    match dtype {
        DType::F32 => put::<f32>(string, element),
        DType::F64 => put::<f64>(string, element),
        DType::I32 => put::<i32>(string, element),
        DType::I64 => put::<i64>(string, element),
        DType::U32 => put::<u32>(string, element),
        DType::U64 => put::<u64>(string, element),
        other => bail!(DType, "text cannot be read as {other}"),
    }
}

/// The number of `dtype` that each string spells.
pub fn parse_all(b: &mut Builder, x: Val, dtype: DType) -> Result<Val> {
    fn of_width<T: Pod>(b: &mut Builder, x: Val, dtype: DType) -> Result<Val> {
        measure(b, x, dtype, move |string| {
            let mut number = T::zeroed();
            parse_into(string, dtype, bytemuck::bytes_of_mut(&mut number)).map(|()| number)
        })
    }
    parse_into(b"0", dtype, &mut vec![0; dtype.size()])?;
    if dtype.size() == size_of::<u32>() { of_width::<u32>(b, x, dtype) } else { of_width::<u64>(b, x, dtype) }
}

/// C's `%f`, `%e` and `%g`.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    Fixed,
    Scientific,
    Shortest,
}

/// One of C's formats for a number.
#[derive(Clone, Copy)]
pub struct NumberFormat {
    pub notation: Notation,
    pub precision: usize,
    pub width: usize,
    /// One of ` +-0#`.
    pub flag: Option<u8>,
    /// The words for NaN and infinity.
    pub specials: [&'static str; 2],
    pub signs_nan: bool,
}

impl NumberFormat {
    /// `%g`.
    pub const SHORTEST: Self = Self {
        notation: Notation::Shortest,
        precision: 6,
        width: 0,
        flag: None,
        specials: ["nan", "inf"],
        signs_nan: false,
    };

    /// Appends the digits of a finite number that is not negative.
    fn digits(self, x: f64, out: &mut String) {
        let scientific = |out: &mut String, decimals: usize| {
            out.clear();
            _ = write!(out, "{x:.decimals$e}");
            let at = out.rfind('e').unwrap_or(0);
            let exponent: i32 = out[at + 1..].parse().unwrap_or(0);
            out.truncate(at);
            exponent
        };
        let significant = self.precision.max(1);
        let mut exponent = None;
        match self.notation {
            Notation::Fixed => _ = write!(out, "{x:.*}", self.precision),
            Notation::Scientific => exponent = Some(scientific(out, self.precision)),
            Notation::Shortest => match scientific(out, significant - 1) {
                power if (-4..significant as i32).contains(&power) => {
                    out.clear();
                    _ = write!(out, "{x:.*}", (significant as i32 - 1 - power) as usize);
                }
                power => exponent = Some(power),
            },
        }
        match (self.flag == Some(b'#'), out.contains('.')) {
            (true, false) => out.push('.'),
            (false, true) if self.notation == Notation::Shortest => {
                out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        if let Some(exponent) = exponent {
            _ = write!(out, "e{exponent:+03}");
        }
    }

    /// Pushes a sign and a body, in the format's width.
    fn pad(self, sign: &[u8], body: &[u8], takes_zeros: bool, text: &mut TextWriter<'_, '_>) -> Result<()> {
        let gap = self.width.saturating_sub(sign.len() + body.len());
        let [before, zeros, after] = match self.flag {
            Some(b'-') => [0, 0, gap],
            Some(b'0') if takes_zeros => [0, gap, 0],
            _ => [gap, 0, 0],
        };
        text.extend(before)?.fill(b' ');
        text.push(sign)?;
        text.extend(zeros)?.fill(b'0');
        text.push(body)?;
        text.extend(after)?.fill(b' ');
        Ok(())
    }

    fn sign(self, is_negative: bool) -> &'static [u8] {
        match self.flag {
            _ if is_negative => b"-",
            Some(b'+') => b"+",
            Some(b' ') => b" ",
            _ => b"",
        }
    }

    fn push_float(self, x: f64, buffer: &mut String, text: &mut TextWriter<'_, '_>) -> Result<()> {
        buffer.clear();
        if x.is_finite() {
            self.digits(x.abs(), buffer);
        } else {
            buffer.push_str(self.specials[usize::from(x.is_infinite())]);
        }
        self.pad(
            self.sign(x.is_sign_negative() && (self.signs_nan || !x.is_nan())),
            buffer.as_bytes(),
            x.is_finite(),
            text,
        )
    }

    /// Pushes an element of a tensor that [`widest`] gave. `buffer` is only memory.
    pub fn push(
        self,
        x: TensorView<'_>,
        position: usize,
        buffer: &mut String,
        text: &mut TextWriter<'_, '_>,
    ) -> Result<()> {
        match x.dtype() {
            DType::F64 => self.push_float(x.values()?[position], buffer, text),
            DType::C128 => {
                let number: Complex64 = x.values()?[position];
                text.push(b"(")?;
                self.push_float(number.re, buffer, text)?;
                text.push(b",")?;
                self.push_float(number.im, buffer, text)?;
                text.push(b")")
            }
            DType::U64 => {
                self.pad(b"", itoa::Buffer::new().format::<u64>(x.values()?[position]).as_bytes(), true, text)
            }
            _ => {
                let number: i64 = x.values()?[position];
                self.pad(
                    self.sign(number < 0),
                    itoa::Buffer::new().format(number.unsigned_abs()).as_bytes(),
                    true,
                    text,
                )
            }
        }
    }

    /// Each number of `x` as a string.
    pub fn apply(self, b: &mut Builder, x: Val) -> Result<Val> {
        let kernel = Kernel::new(move |io| {
            let numbers = io.view(0)?;
            let out = io.string_output()?;
            let mut buffer = String::new();
            for_each_row(io, out.len(), |row, text| {
                self.push(numbers, row, &mut buffer, text)?;
                out[row] = text.finish();
                Ok(())
            })
        });
        let wide = widest(b, x)?;
        elementwise(b, kernel, &[wide], DType::String)
    }
}

/// Numbers in the widest dtype of their kind.
pub fn widest(b: &mut Builder, x: Val) -> Result<Val> {
    let wide = match b.dtype(x) {
        dtype if dtype.is_float() => DType::F64,
        dtype if dtype.is_complex() => DType::C128,
        dtype if dtype.is_unsigned() => DType::U64,
        _ => DType::I64,
    };
    b.cast(x, wide)
}

fn as_string(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    /// A float64 has no more digits after its point.
    const MOST_PRECISION: i64 = 1074;
    let dtype = b.dtype(c[0]);
    let notation = match (c.flag("scientific")?, c.flag("shortest")?) {
        (true, true) => bail!(InvalidArgument, "the notation cannot be both scientific and shortest"),
        (true, false) => Notation::Scientific,
        (false, true) => Notation::Shortest,
        (false, false) => Notation::Fixed,
    };
    let precision = c.int("precision")?;
    ensure!(precision <= MOST_PRECISION, Limit, "the precision {precision} is past the limit of {MOST_PRECISION}");
    let takes_both = dtype.real().is_float() || dtype == DType::String;
    let is_plain = precision < 0 && notation == Notation::Fixed;
    ensure!(takes_both || is_plain, InvalidArgument, "{dtype} takes neither a precision nor a notation");
    let flag = match *c.bytes("fill")? {
        [] => None,
        [flag @ (b' ' | b'+' | b'-' | b'0' | b'#')] => Some(flag),
        _ => bail!(InvalidArgument, "the fill is one of \" +-0#\", or nothing"),
    };
    let width = c.int("width")?.max(0) as usize;
    let format = NumberFormat {
        notation,
        precision: precision.try_into().unwrap_or(6),
        width,
        flag,
        signs_nan: true,
        ..NumberFormat::SHORTEST
    };
    match dtype {
        DType::Bool => {
            let words = b.constant(base::tensor::Tensor::collect_strings(&[2], [&b"true"[..], b"false"].into_iter())?);
            let (yes, no) = (b.pick(words, 0, 0)?, b.pick(words, 0, 1)?);
            b.select(c[0], yes, no)
        }
        DType::String if width == 0 => Ok(c[0]),
        DType::String => map_strings(b, c[0], move |string, text| {
            format.pad(b"", &string[..string.len().min(precision as usize)], false, text)?;
            Ok(text.finish())
        }),
        _ => format.apply(b, c[0]),
    }
}
