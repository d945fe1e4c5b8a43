//! Regular expressions, in RE2's syntax. Each search takes time in proportion to its text.

use regex_automata::meta::{self, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Input, Span};

use super::{elementwise, expect_strings, for_each_row, measure_all, only_string, re2, utf8};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure, error};
use base::tensor::{DType, Str};
use ir::{Builder, Kernel, Val};
use runtime::{Io, TextWriter};

/// The most memory of a compiled pattern, as in RE2.
const PATTERN_BYTES: usize = 8 << 20;

pub const OPS: &[OpDef] = &[
    op("StaticRegexFullMatch(input: string) -> (output: bool) {pattern}", |b, c| {
        full_match(b, c[0], c.bytes("pattern")?)
    }),
    op("RegexFullMatch(input: string, pattern: string) -> (output: bool)", |b, c| {
        if let [pattern] = &known_strings(b, &c.inputs[1..])?[..] {
            return full_match(b, c[0], pattern);
        }
        let kernel = Kernel::new(|io| match_all(io, &whole(only_string(io, 1, "the pattern")?)?));
        elementwise(b, kernel, c.inputs, DType::Bool)
    }),
    op("StaticRegexReplace(input: string) -> (output: string) {pattern, rewrite, replace_global=true}", |b, c| {
        replace(b, c, c.bytes("pattern")?, c.bytes("rewrite")?)
    }),
    op(
        "RegexReplace(input: string, pattern: string, rewrite: string) -> (output: string) {replace_global=true}",
        |b, c| {
            if let [pattern, rewrite] = &known_strings(b, &c.inputs[1..])?[..] {
                return replace(b, c, pattern, rewrite);
            }
            let is_global = c.flag("replace_global")?;
            let kernel = Kernel::new(move |io| {
                Replacer::new(only_string(io, 1, "the pattern")?, only_string(io, 2, "the rewrite")?, is_global)?
                    .run(io)
            });
            elementwise(b, kernel, c.inputs, DType::String)
        },
    ),
];

/// The string of each input that is a constant of one.
fn known_strings(b: &mut Builder, inputs: &[Val]) -> Result<Vec<Vec<u8>>> {
    let mut known = Vec::new();
    for &input in inputs {
        expect_strings(b, input)?;
        if b.is_const(input) && b.len(input) == 1 {
            known.push(b.tensor(input)?.strings()[0].to_vec());
        }
    }
    Ok(known)
}

/// Compiles `pattern` between two pieces of the regex crates' own syntax.
fn compile(pattern: &[u8], before: &str, after: &str) -> Result<Regex> {
    let shown = Str::new(pattern);
    let respelt = re2::respell(utf8(pattern).map_err(|error| error.within("the pattern"))?);
    let syntax = syntax::Config::new().utf8(false).nest_limit(64);
    if let Err(cause) = syntax::parse_with(&respelt, &syntax) {
        let cause = cause.to_string();
        let reason = cause.rsplit("error: ").next().unwrap_or_default();
        bail!(InvalidArgument, "the pattern {shown:#?} is not valid: {reason}");
    }
    let config = meta::Config::new().utf8_empty(false).nfa_size_limit(Some(PATTERN_BYTES));
    let regex = Regex::builder().configure(config).syntax(syntax).build(&[before, &respelt, after].concat());
    regex.map_err(|_| error!(Limit, "the pattern {shown:#?} is past the limit of {PATTERN_BYTES} bytes, once compiled"))
}

fn whole(pattern: &[u8]) -> Result<Regex> {
    compile(pattern, r"\A(?:", r")\z")
}

fn match_all(io: &mut Io<'_>, regex: &Regex) -> Result<()> {
    measure_all(io, DType::Bool, &|string| Ok(u8::from(regex.is_match(string))))
}

/// Whether all of each string matches.
pub fn full_match(b: &mut Builder, x: Val, pattern: &[u8]) -> Result<Val> {
    expect_strings(b, x)?;
    let regex = whole(pattern)?;
    elementwise(b, Kernel::new(move |io| match_all(io, &regex)), &[x], DType::Bool)
}

struct Replacer {
    regex: Regex,
    /// Runs of text, each with the group that follows it.
    rewrite: Vec<(Vec<u8>, Option<usize>)>,
    is_global: bool,
}

impl Replacer {
    fn new(pattern: &[u8], rewrite: &[u8], is_global: bool) -> Result<Self> {
        let regex = compile(pattern, "", "")?;
        let shown = Str::new(rewrite);
        let mut pieces = Vec::new();
        let mut run = Vec::new();
        let mut bytes = rewrite.iter().copied();
        while let Some(byte) = bytes.next() {
            match (byte == b'\\').then(|| bytes.next()) {
                None | Some(Some(b'\\')) => run.push(byte),
                Some(Some(digit @ b'0'..=b'9')) => {
                    let group = usize::from(digit - b'0');
                    ensure!(group < regex.captures_len(), InvalidArgument, "the pattern has no group for {shown:#?}");
                    pieces.push((std::mem::take(&mut run), Some(group)));
                }
                Some(_) => {
                    bail!(InvalidArgument, "in the rewrite {shown:#?}, no digit or backslash follows a backslash")
                }
            }
        }
        pieces.push((run, None));
        Ok(Self { regex, rewrite: pieces, is_global })
    }

    /// The first match from `start` on. It finds the groups only if the rewrite has one.
    fn find(&self, string: &[u8], start: usize, groups: &mut Option<Captures>) -> Option<Span> {
        let input = Input::new(string).range(start..);
        let Some(groups) = groups else { return self.regex.search(&input).map(|found| found.span()) };
        self.regex.search_captures(&input, groups);
        groups.get_group(0)
    }

    fn apply<'a>(
        &self,
        string: &'a [u8],
        groups: &mut Option<Captures>,
        text: &mut TextWriter<'_, 'a>,
    ) -> Result<Str<'a>> {
        let mut copied = None;
        let mut start = 0;
        while start <= string.len()
            && let Some(found) = self.find(string, start, groups)
        {
            // An empty match cannot follow another match directly, so the search goes on after the next character.
            if found.is_empty() && Some(found.start) == copied {
                let next = string[start..string.len().min(start + 4)].utf8_chunks().next();
                start += next.and_then(|chunk| chunk.valid().chars().next()).map_or(1, char::len_utf8);
                continue;
            }
            text.push(&string[copied.unwrap_or(0)..found.start])?;
            for (run, group) in &self.rewrite {
                text.push(run)?;
                if let Some(span) = group.and_then(|group| groups.as_ref()?.get_group(group)) {
                    text.push(&string[span])?;
                }
            }
            copied = Some(found.end);
            start = if self.is_global { found.end } else { usize::MAX };
        }
        let Some(copied) = copied else { return Ok(Str::new(string)) };
        text.push(&string[copied..])?;
        Ok(text.finish())
    }

    fn run(&self, io: &mut Io<'_>) -> Result<()> {
        let strings = io.strings(0)?;
        let out = io.string_output()?;
        let mut groups = (self.rewrite.len() > 1).then(|| self.regex.create_captures());
        for_each_row(io, strings.len(), |row, text| {
            out[row] = self.apply(strings[row].bytes(), &mut groups, text)?;
            Ok(())
        })
    }
}

fn replace(b: &mut Builder, c: &Call<'_>, pattern: &[u8], rewrite: &[u8]) -> Result<Val> {
    expect_strings(b, c[0])?;
    let replacer = Replacer::new(pattern, rewrite, c.flag("replace_global")?)?;
    elementwise(b, Kernel::new(move |io| replacer.run(io)), &[c[0]], DType::String)
}
