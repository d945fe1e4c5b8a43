//! Records of comma-separated values, by TensorFlow's strict reading of RFC 4180.

use crate::strings::output::Elements;
use crate::strings::{expect_strings, for_each_row};
use crate::{Call, OpDef, multi};
use base::error::{Result, bail, ensure};
use base::tensor::Dims;
use ir::{Builder, Kernel, Ty, Vals};
use runtime::Io;

pub const OPS: &[OpDef] = &[multi(
    "DecodeCSV(records: string, record_defaults: *OUT_TYPE) -> (output: *OUT_TYPE) {field_delim=',', use_quote_delim=true, na_value='', select_cols=[]}",
    decode,
)];

struct Dialect {
    delimiter: u8,
    has_quotes: bool,
    /// A field that counts as empty.
    absent: Vec<u8>,
    /// The columns to read, in rising order. With none, all are.
    chosen: Vec<i64>,
}

impl Dialect {
    /// Takes a field, and the delimiter after it, from the front of a record. A quoted field goes to `unquoted`.
    fn field<'f>(&self, record: &mut &'f [u8], unquoted: &mut Vec<u8>) -> Result<Option<&'f [u8]>> {
        if !(self.has_quotes && record.starts_with(b"\"")) {
            let len = record.iter().take_while(|&&byte| byte != self.delimiter).count();
            let field = &record[..len];
            let is_special = |byte: &u8| matches!(byte, b'\n' | b'\r') || self.has_quotes && *byte == b'"';
            ensure!(!field.iter().any(is_special), Failed, "it has a quote or a line's end, and is not in quotes");
            *record = record.get(len + 1..).unwrap_or_default();
            return Ok(Some(field));
        }
        unquoted.clear();
        let mut rest = &record[1..];
        loop {
            rest = match rest {
                [b'"', b'"', after @ ..] => {
                    unquoted.push(b'"');
                    after
                }
                [b'"', after @ ..] if after.first().is_none_or(|&byte| byte == self.delimiter) => {
                    *record = after.get(1..).unwrap_or_default();
                    return Ok(None);
                }
                [b'"', ..] => bail!(Failed, "a quote inside it is not doubled"),
                [byte, after @ ..] => {
                    unquoted.push(*byte);
                    after
                }
                [] => bail!(Failed, "it lacks its closing quote"),
            };
        }
    }

    /// Calls `each` with every chosen field, and gives their count.
    fn for_each(
        &self,
        record: &[u8],
        unquoted: &mut Vec<u8>,
        each: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<usize> {
        let mut rest = record;
        let mut ends_empty = record.last() == Some(&self.delimiter);
        let mut count = 0;
        for column in 0.. {
            rest = &rest[rest.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count()..];
            let has_all = !self.chosen.is_empty() && count == self.chosen.len();
            if has_all || rest.is_empty() && !std::mem::take(&mut ends_empty) {
                break;
            }
            let is_chosen = self.chosen.get(count).is_none_or(|&chosen| chosen == column);
            let field = self.field(&mut rest, unquoted);
            let read = field.and_then(|field| if is_chosen { each(count, field.unwrap_or(unquoted)) } else { Ok(()) });
            read.map_err(|error| error.within(format_args!("field {column}")))?;
            count += usize::from(is_chosen);
        }
        Ok(count)
    }

    fn run(&self, io: &mut Io<'_>) -> Result<()> {
        let records = io.view(0)?;
        let mut columns = Vec::new();
        for input in 1..io.input_count() {
            let default = io.view(input)?;
            columns.push((Elements::output(io, default.dtype(), records.shape())?, default));
        }
        let records = records.strings()?;
        let mut unquoted = Vec::new();
        for_each_row(io, records.len(), |row, text| {
            let count = self.for_each(&records[row], &mut unquoted, &mut |position, field| {
                let Some((out, default)) = columns.get_mut(position) else { return Ok(()) };
                if !field.is_empty() && field != self.absent {
                    return out.parse(row, field, text);
                }
                ensure!(!default.bytes().is_empty(), Failed, "it is empty, and has no default");
                out.copy(row, *default)
            })?;
            ensure!(count == columns.len(), Failed, "it has {count} fields, not {}", columns.len());
            Ok(())
        })
    }
}

fn decode(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    expect_strings(b, c[0])?;
    let defaults = &c.inputs[1..];
    ensure!(defaults.iter().all(|&default| b.len(default) <= 1), Shape, "a field has more than one default");
    let &[delimiter] = c.bytes("field_delim")? else { bail!(InvalidArgument, "the delimiter is not one byte") };
    let chosen = c.ints("select_cols")?;
    let fits = chosen.is_empty() || chosen.len() == defaults.len() && chosen[0] >= 0 && chosen.is_sorted_by(i64::lt);
    ensure!(fits, InvalidArgument, "select_cols is {}, not a rising column for each default", Dims(&chosen));
    let dialect =
        Dialect { delimiter, has_quotes: c.flag("use_quote_delim")?, absent: c.bytes("na_value")?.to_vec(), chosen };
    let types: Vec<_> = defaults.iter().map(|&default| Ty::tensor(b.dtype(default), &b.sizes(c[0]))).collect();
    b.kernel(Kernel::new(move |io| dialect.run(io)), c.inputs, &types)
}
