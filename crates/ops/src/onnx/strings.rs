//! Strings, and the encoders of labels.

use crate::found::{finding, found};
use foldhash::HashSet;

use super::{Row, multi, op};
use crate::Call;
use crate::shared::joined;
use crate::strings::edit::Case;
use crate::strings::numbers::{NumberFormat, parse_all};
use crate::strings::split::Splitter;
use crate::strings::{elementwise, expect_strings, for_each_row, patterns, trim, utf8};
use crate::tables::{Repeats, Table, TableType};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Dims, Shape, Str, Tensor};
use graph::Attr;
use ir::{Builder, Kernel, Ty, Val, Vals, calc};
use runtime::TextWriter;

pub const OPS: &[Row] = &[
    op("StringConcat@20(X, Y) -> (Z)", |b, c| expect_strings(b, c[0]).and_then(|()| b.add(c[0], c[1]))),
    op("RegexFullMatch@20(X) -> (Y) {pattern}", |b, c| patterns::full_match(b, c[0], c.bytes("pattern")?)),
    multi("StringSplit@20(X) -> (#Y, Z) {delimiter='', maxsplit=-1}", split),
    op(
        "StringNormalizer@10(X) -> (#Y) {case_change_action='NONE', is_case_sensitive=0, locale='', stopwords=[]}",
        normalise,
    ),
    op(
        "ai.onnx.ml.LabelEncoder@1-1(X) -> (Y) {classes_strings, default_int64=-1, default_string='_Unused'}",
        |b, c| {
            let names = listed(c, "classes_strings")?;
            let numbers = Tensor::new(names.shape(), &Vec::from_iter(0..names.len() as i64))?;
            map_categories(b, c, names, numbers)
        },
    ),
    op(
        "ai.onnx.ml.LabelEncoder@2(X) -> (Y) {default_float=-0.0, default_int64=-1, default_string='_Unused', default_tensor, keys_floats, keys_int64s, keys_strings, keys_tensor, values_floats, values_int64s, values_strings, values_tensor}",
        |b, c| encode(b, c, &one_of(c, "keys")?, &one_of(c, "values")?),
    ),
    op(
        "ai.onnx.ml.CategoryMapper@1(X) -> (Y) {cats_int64s, cats_strings, default_int64=-1, default_string='_Unused'}",
        |b, c| map_categories(b, c, listed(c, "cats_strings")?, listed(c, "cats_int64s")?),
    ),
];

/// A cast in which either dtype may be string.
pub fn cast(b: &mut Builder, x: Val, to: DType) -> Result<Val> {
    match (b.dtype(x), to) {
        (from, to) if from == to || ![from, to].contains(&DType::String) => b.cast(x, to),
        (_, DType::String) => {
            NumberFormat { precision: 8, specials: ["NaN", "INF"], ..NumberFormat::SHORTEST }.apply(b, x)
        }
        _ => {
            let wide = match to {
                _ if to.is_float() => DType::F64,
                DType::U64 => DType::U64,
                _ => DType::I64,
            };
            let numbers = parse_all(b, x, wide)?;
            b.cast(numbers, to)
        }
    }
}

fn split(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    expect_strings(b, c[0])?;
    let separator = c.bytes("delimiter")?.to_vec();
    let most_cuts = c.int("maxsplit")? as usize;
    let kernel = Kernel::new(move |io| {
        let splitter = Splitter::at(&separator, most_cuts);
        let strings = io.strings(0)?;
        let source = |row: usize| if separator.is_empty() { trim(strings[row].bytes()) } else { strings[row].bytes() };
        let tokens = |row: usize, each: &mut dyn FnMut(usize, _)| {
            let mut count = 0;
            // An empty string has no tokens, and spaces part no empty one.
            splitter.for_each(source(row), &mut |token| {
                if !token.is_empty() || !separator.is_empty() && !strings[row].is_empty() {
                    each(count, token);
                    count += 1;
                }
            });
            count
        };
        let width = (0..strings.len()).map(|row| tokens(row, &mut |_, _| {})).max().unwrap_or(0);
        let out = io.sized_strings(&joined(&[io.view(0)?.shape(), &[width]]))?;
        let counts = io.output::<usize>()?;
        for_each_row(io, strings.len(), |row, _| {
            counts[row] = tokens(row, &mut |column, token| out[row * width + column] = Str::new(token));
            Ok(())
        })
    });
    let shape = b.sizes(c[0]);
    let types = [Ty::tensor(DType::String, &joined(&[&shape, &[found(0)]])), Ty::tensor(DType::I64, &shape)];
    finding(b, kernel, &[c[0]], &types, &[])
}

/// The characters in another case, one for one, as C changes them.
fn recased(word: &str, case: Case) -> impl Iterator<Item = char> {
    word.chars().map(move |character| match case {
        Case::Lower => character.to_lowercase().next().unwrap_or(character),
        Case::Upper => {
            Some(character.to_uppercase()).filter(|it| it.len() == 1).and_then(Iterator::last).unwrap_or(character)
        }
    })
}

fn in_case<'a>(string: &'a [u8], case: Option<Case>, text: &mut TextWriter<'_, 'a>) -> Result<Str<'a>> {
    let Some(case) = case else { return Ok(Str::new(string)) };
    recased(utf8(string)?, case).try_for_each(|character| text.push_char(character))?;
    Ok(text.finish())
}

fn normalise(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    expect_strings(b, c[0])?;
    let ([] | [1], &[_]) = b.dims(c[0]).split_at(b.rank(c[0]).saturating_sub(1)) else {
        bail!(Shape, "the words are a vector or one row, not {}", Dims(b.dims(c[0])))
    };
    let leading = Shape::from_elem(1, b.rank(c[0]) - 1);
    let locale = c.text("locale")?;
    let has_own_cases = ["tr", "az"].iter().any(|language| locale.starts_with(language));
    ensure!(!has_own_cases, Unsupported, "the locale \"{locale}\" is not supported");
    let case = match c.text("case_change_action")? {
        "LOWER" => Some(Case::Lower),
        "UPPER" => Some(Case::Upper),
        "NONE" => None,
        other => bail!(InvalidArgument, "case_change_action is LOWER, UPPER or NONE, not \"{other}\""),
    };
    let words = c.texts("stopwords")?;
    let compared_in = (!c.is_set("is_case_sensitive")? && !words.is_empty()).then_some(Case::Lower);
    let comparable =
        |word: &&str| compared_in.map_or(word.to_string(), |case| recased(word, case).collect()).into_bytes();
    let stopwords: HashSet<Vec<u8>> = words.iter().map(comparable).collect();
    let ty = if words.is_empty() && b.len(c[0]) > 0 { b.ty(c[0]).clone() } else { Ty::Any };
    let kernel = Kernel::new(move |io| {
        let strings = io.strings(0)?;
        let mut kept = base::limits::Table::with_room(strings.len())?;
        for_each_row(io, strings.len(), |row, text| {
            if !stopwords.contains(in_case(strings[row].bytes(), compared_in, text)?.bytes()) {
                kept.items.push(in_case(strings[row].bytes(), case, text)?);
            }
            Ok(())
        })?;
        // With no word left there is one empty string.
        io.sized_strings(&joined(&[&leading, &[kept.len().max(1)]]))?[..kept.len()].copy_from_slice(&kept);
        Ok(())
    });
    Ok(b.kernel(kernel, &[c[0]], &[ty])?[0])
}

/// An attribute as a vector. Its name tells the dtype.
fn listed(c: &Call<'_>, name: &str) -> Result<Tensor> {
    let shape = match c.attr(name)? {
        Attr::Tensor(tensor) => return tensor.reshaped(&[tensor.len()]),
        Attr::List(items) => [items.len()],
        &Attr::Int(number) => return Tensor::new(&[1], &[number]),
        &Attr::Float(number) => return Tensor::new(&[1], &[number]),
        _ => return Tensor::collect_strings(&[1], [c.bytes(name)?].into_iter()),
    };
    match name.rsplit('_').next() {
        Some("int64s") => Tensor::new(&shape, &c.ints(name)?),
        Some("floats") => Tensor::from_f64s(DType::F32, &shape, &c.floats(name)?),
        _ => Tensor::collect_strings(&shape, c.byte_strings(name)?.into_iter()),
    }
}

/// The one attribute that gives the keys, or the values.
fn one_of(c: &Call<'_>, what: &str) -> Result<Tensor> {
    let names = ["floats", "int64s", "strings", "tensor"].map(|kind| format!("{what}_{kind}"));
    match &Vec::from_iter(names.iter().filter(|name| c.has(name)))[..] {
        [name] => listed(c, name),
        given => bail!(InvalidArgument, "{} attributes give the {what}, and one must", given.len()),
    }
}

/// Maps names to numbers, or back, as the input's dtype says.
fn map_categories(b: &mut Builder, c: &Call<'_>, names: Tensor, numbers: Tensor) -> Result<Val> {
    if b.dtype(c[0]) == DType::String { encode(b, c, &names, &numbers) } else { encode(b, c, &numbers, &names) }
}

/// Keys are compared by their bytes, so all NaNs become one, and so do both zeros.
fn canonical(b: &mut Builder, x: Val) -> Result<Val> {
    if !b.dtype(x).is_float() {
        return Ok(x);
    }
    calc!(b, Select(Equal(x, 0.0), 0.0, Select(Equal(x, x), x, { f64::NAN })))
}

fn encode(b: &mut Builder, c: &Call<'_>, keys: &Tensor, values: &Tensor) -> Result<Val> {
    let dtype = values.dtype();
    let default = match dtype {
        _ if c.has("default_tensor") => "default_tensor",
        DType::String => "default_string",
        _ if dtype.is_float() => "default_float",
        _ => "default_int64",
    };
    let default = b.constant(listed(c, default)?);
    let default = b.cast(default, dtype)?;
    let keys = b.constant(keys.clone());
    let keys = canonical(b, keys).and_then(|keys| b.tensor(keys))?;
    let ty = TableType { key: keys.dtype(), value: dtype, shape: Shape::new() };
    ty.check_keys(b.dtype(c[0]))?;
    let table = Table::new(ty).with(&keys, values, Repeats::LastCounts)?;
    let inputs = [canonical(b, c[0])?, default];
    elementwise(b, Kernel::new(move |io| table.look_up(io, io.view(0)?, io.view(1)?)), &inputs, dtype)
}
