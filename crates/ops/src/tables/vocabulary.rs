//! A table's entries out of a text file, a line each.

use std::borrow::Cow;

use crate::Call;
use crate::strings::numbers::parse_into;
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::tensor::{DType, Tensor};

use super::table::TableType;

/// What a key or a value is taken from.
#[derive(Clone, Copy)]
enum Source {
    Line,
    LineNumber,
    Column(usize),
}

pub struct Vocabulary {
    sources: [Source; 2],
    delimiter: u8,
    /// How many lines to read, of which there must be enough.
    size: Option<usize>,
    /// The number of the first line.
    offset: i64,
}

impl Vocabulary {
    pub fn of<T>(c: &Call<'_, T>) -> Result<Self> {
        let source = |name: &str| match c.int(name)? {
            -2 => Ok(Source::Line),
            -1 => Ok(Source::LineNumber),
            column @ 0.. => Ok(Source::Column(column as usize)),
            other => bail!(InvalidArgument, "{name} is {other}"),
        };
        let &[delimiter] = c.bytes("delimiter")? else { bail!(InvalidArgument, "the delimiter is not one byte") };
        let size = c.int("vocab_size")?.try_into().ok();
        Ok(Self { sources: [source("key_index")?, source("value_index")?], delimiter, size, offset: c.int("offset")? })
    }

    /// The keys and the values. As in TensorFlow, a carriage return is dropped wherever it stands.
    pub fn read(&self, ty: &TableType, file: &[u8]) -> Result<[Tensor; 2]> {
        let mut file = Cow::Borrowed(file);
        if file.contains(&b'\r') {
            file = limits::collect(file.iter().copied())?.into();
            file.to_mut().retain(|&byte| byte != b'\r');
        }
        let all = file.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        let all = all.take(self.size.unwrap_or(usize::MAX));
        let mut lines = limits::Table::with_room(all.clone().count())?;
        lines.items.extend(all);
        let count = lines.len();
        ensure!(
            self.size.is_none_or(|size| size == count),
            Format,
            "it has {count} lines, not {}",
            self.size.unwrap_or(0)
        );
        if let Some(blank) = lines.iter().position(|line| line.is_empty()) {
            bail!(Format, "line {} is empty", blank + 1);
        }
        Ok([self.column(&lines, self.sources[0], ty.key)?, self.column(&lines, self.sources[1], ty.value)?])
    }

    fn column<'a>(&self, lines: &[&'a [u8]], source: Source, dtype: DType) -> Result<Tensor> {
        let field = |line: &&'a [u8]| match source {
            Source::Column(column) => line.split(|&byte| byte == self.delimiter).nth(column),
            _ => Some(*line),
        };
        if let Some(short) = lines.iter().position(|line| field(line).is_none()) {
            bail!(Format, "line {} has too few columns", short + 1);
        }
        if dtype == DType::String && !matches!(source, Source::LineNumber) {
            return Tensor::collect_strings(&[lines.len()], lines.iter().filter_map(field));
        }
        let mut tensor = Tensor::zeros(dtype, &[lines.len()])?;
        if let Source::LineNumber = source {
            let numbers =
                tensor.values_mut::<i64>().map_err(|_| error!(DType, "line numbers are int64, not {dtype}"))?;
            numbers.iter_mut().zip(0..).for_each(|(out, line)| *out = self.offset.wrapping_add(line));
            return Ok(tensor);
        }
        let elements = tensor.bytes_mut()?.chunks_exact_mut(dtype.size());
        for (number, (out, field)) in (1..).zip(elements.zip(lines.iter().filter_map(field))) {
            parse_into(field, dtype, out).map_err(|cause| error!(Format, "line {number}: {cause}"))?;
        }
        if let Ok(numbers) = tensor.values_mut::<i32>() {
            // TensorFlow moves these by the offset too, though not those of int64.
            numbers.iter_mut().for_each(|number| *number = number.wrapping_add(self.offset as i32));
        }
        Ok(tensor)
    }
}
