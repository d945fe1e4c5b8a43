//! Strings cut into tokens.

use crate::found::{finding, sparse_types};
use memchr::memmem;

use super::{expect_strings, for_each_row, is_space, only_string, trim_start};
use crate::shared::axes_of;
use crate::{Call, OpDef, multi};
use base::error::Result;
use base::tensor::{DType, Str};
use ir::{Builder, Kernel, Size, Val, Vals};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    multi(
        "StringSplit(input: string, delimiter: string) -> (indices: int64, values: string, shape: int64) {skip_empty=true}",
        |b, c| {
            let skips_empty = c.flag("skip_empty")?;
            sparse_tokens(b, c, move |delimiters| Splitter::AnyOf { delimiters, skips_empty })
        },
    ),
    multi(
        "StringSplitV2(input: string, sep: string) -> (indices: int64, values: string, shape: int64) {maxsplit=-1}",
        |b, c| {
            let most_cuts = c.int("maxsplit")? as usize;
            sparse_tokens(b, c, move |separator| Splitter::at(separator, most_cuts))
        },
    ),
];

/// Where to cut. After `most_cuts`, the rest is the last token.
pub enum Splitter<'s> {
    /// At each of these bytes, or between all bytes if there are none.
    AnyOf {
        delimiters: &'s [u8],
        skips_empty: bool,
    },
    Spaces {
        most_cuts: usize,
    },
    Separator {
        separator: &'s [u8],
        most_cuts: usize,
    },
}

impl<'s> Splitter<'s> {
    /// An empty separator stands for any run of spaces.
    pub fn at(separator: &'s [u8], most_cuts: usize) -> Self {
        if separator.is_empty() { Self::Spaces { most_cuts } } else { Self::Separator { separator, most_cuts } }
    }

    pub fn for_each<'a>(&self, string: &'a [u8], each: &mut dyn FnMut(&'a [u8])) {
        match *self {
            Self::AnyOf { .. } if string.is_empty() => {}
            Self::AnyOf { delimiters: [], .. } => string.chunks(1).for_each(each),
            Self::AnyOf { delimiters, skips_empty } => {
                let tokens = string.split(|byte| delimiters.contains(byte));
                tokens.filter(|token| !skips_empty || !token.is_empty()).for_each(each);
            }
            Self::Spaces { most_cuts: 0 } => each(string),
            Self::Spaces { most_cuts } => {
                let mut rest = trim_start(string);
                for _ in 0..most_cuts {
                    if rest.is_empty() {
                        return;
                    }
                    let (token, after) = rest.split_at(rest.iter().take_while(|&&byte| !is_space(byte)).count());
                    each(token);
                    rest = trim_start(after);
                }
                each(rest);
            }
            Self::Separator { separator, most_cuts } => {
                let mut start = 0;
                for end in memmem::find_iter(string, separator).take(most_cuts) {
                    each(&string[start..end]);
                    start = end + separator.len();
                }
                each(&string[start..]);
            }
        }
    }
}

fn put_sparse(io: &mut Io<'_>, splitter: &Splitter<'_>) -> Result<()> {
    let strings = io.strings(0)?;
    let mut total = 0;
    for_each_row(io, strings.len(), |row, _| {
        splitter.for_each(&strings[row], &mut |_| total += 1);
        Ok(())
    })?;
    let indices = io.sized_output::<[i64; 2]>(DType::I64, &[total, 2])?;
    let mut entries = indices.iter_mut().zip(io.sized_strings(&[total])?);
    let mut longest = 0;
    for (row, string) in (0..).zip(strings) {
        let mut column = 0;
        splitter.for_each(string.bytes(), &mut |token| {
            if let Some((index, value)) = entries.next() {
                *index = [row, column];
                *value = Str::new(token);
            }
            column += 1;
        });
        longest = column.max(longest);
    }
    io.output()?.copy_from_slice(&[strings.len() as i64, longest]);
    Ok(())
}

fn sparse_tokens(
    b: &mut Builder,
    c: &Call<'_>,
    splitter: impl Fn(&[u8]) -> Splitter<'_> + Send + Sync + 'static,
) -> Result<Vals> {
    expect_strings(b, c[0])?;
    let [rows] = axes_of(b, c[0], "the strings")?;
    let kernel = Kernel::new(move |io| put_sparse(io, &splitter(only_string(io, 1, "the separator")?)));
    let mut outputs = finding(b, kernel, c.inputs, &sparse_types(DType::String, 2), &[])?;
    outputs[2] = with_known_rows(b, outputs[2], rows)?;
    Ok(outputs)
}

/// A sparse tensor's dense shape, in which the compiler can see that the first size is `rows`.
pub fn with_known_rows(b: &mut Builder, shape: Val, rows: Size) -> Result<Val> {
    let sizes = [b.listed(DType::I64, &[1], &[rows])?, b.slice(shape, 0, 1, b.len(shape) - 1)?];
    b.concat(&sizes, 0)
}
