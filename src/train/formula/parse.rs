//! Reads formulas. They are part of the program, so one that is malformed is an internal error.

use base::error::{Result, bail, ensure};
use graph::Attr;

type Text = &'static str;

#[derive(Debug)]
pub enum Ast {
    Float(f64),
    Literal(Attr),
    Name(Text),
    /// `$name`
    Attribute(Text),
    /// `[a, ..b]`, with `true` beside the items that are spread.
    Vector(Vec<(bool, Ast)>),
    /// Operators are calls too. `inherits` is the `@` of `Op@(...)`.
    Call {
        name: Text,
        inherits: bool,
        args: Vec<Ast>,
        attrs: Vec<(Text, Ast)>,
    },
    /// `value.1`
    Output(Box<Ast>, usize),
    /// `condition ? then : otherwise`
    Choice(Box<[Ast; 3]>),
}

/// `name = value; ... result, result`
#[derive(Debug)]
pub struct FormulaBody {
    pub bindings: Vec<(Text, Ast)>,
    pub results: Vec<Ast>,
}

/// `Name|Other(params) -> body`, or the same with `is`.
#[derive(Debug)]
pub struct Clause {
    pub names: Vec<Text>,
    pub params: Vec<Text>,
    pub is_definition: bool,
    pub body: FormulaBody,
}

/// The binary operators with their ops, from the loosest to the tightest.
const OPERATORS: &[&[(Text, Text)]] = &[
    &[("|", "LogicalOr")],
    &[("&", "LogicalAnd")],
    &[
        ("==", "Equal"),
        ("!=", "NotEqual"),
        ("<=", "LessEqual"),
        (">=", "GreaterEqual"),
        ("<", "Less"),
        (">", "Greater"),
    ],
    &[("+", "AddV2"), ("-", "Sub")],
    &[("*", "Mul"), ("/", "RealDiv")],
];

fn call(name: Text, args: Vec<Ast>) -> Ast {
    Ast::Call { name, inherits: false, args, attrs: Vec::new() }
}

/// The text that is left to read.
#[derive(Clone, Copy)]
struct Parser(Text);

impl Parser {
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.0.trim_start().strip_prefix(token) else { return false };
        self.0 = rest;
        true
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), Internal, "a formula lacks \"{token}\" before \"{}\"", self.0);
        Ok(())
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> Text {
        let text = self.0.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        self.0 = rest;
        taken
    }

    fn word(&mut self) -> Text {
        self.take(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    /// Reads `name =`, if that comes next.
    fn label(&mut self) -> Option<Text> {
        let mut ahead = *self;
        let name = ahead.word();
        if ahead.eat("==") || !ahead.eat("=") {
            return None;
        }
        *self = ahead;
        Some(name)
    }

    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn expr(&mut self) -> Result<Ast> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.expr()?;
        self.expect(":")?;
        Ok(Ast::Choice(Box::new([condition, then, self.expr()?])))
    }

    fn binary(&mut self, level: usize) -> Result<Ast> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, op)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = call(op, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Ast> {
        if let Some((_, op)) = [("-", "Neg"), ("!", "LogicalNot")].into_iter().find(|(token, _)| self.eat(token)) {
            return Ok(call(op, vec![self.unary()?]));
        }
        let value = self.atom()?;
        let mut ahead = *self;
        match ahead.eat(".").then(|| ahead.word().parse()) {
            Some(Ok(output)) => {
                *self = ahead;
                Ok(Ast::Output(Box::new(value), output))
            }
            _ => Ok(value),
        }
    }

    fn atom(&mut self) -> Result<Ast> {
        if self.eat("(") {
            let inner = self.expr()?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self.eat("[") {
            return self.list("]", |parser| Ok((parser.eat(".."), parser.expr()?))).map(Ast::Vector);
        }
        if self.eat("$") {
            return Ok(Ast::Attribute(self.word()));
        }
        if self.eat("'") {
            let text = self.take(|c| c != '\'');
            self.expect("'")?;
            return Ok(Ast::Literal(text.into()));
        }
        if self.0.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
            let digits = self.take(|c| c.is_ascii_digit() || c == '.' || c == 'e');
            return match (digits.parse(), digits.parse()) {
                (Ok(whole), _) => Ok(Ast::Literal(Attr::Int(whole))),
                (_, Ok(float)) => Ok(Ast::Float(float)),
                _ => bail!(Internal, "a formula has the number {digits}"),
            };
        }
        let name = self.word();
        ensure!(!name.is_empty(), Internal, "a formula lacks a value before \"{}\"", self.0);
        let inherits = self.eat("@");
        if !self.eat("(") {
            return Ok(name.parse().map_or(Ast::Name(name), |flag| Ast::Literal(Attr::Bool(flag))));
        }
        let mut args = Vec::new();
        let mut attrs = Vec::new();
        for (label, value) in self.list(")", |parser| Ok((parser.label(), parser.expr()?)))? {
            match label {
                Some(label) => attrs.push((label, value)),
                None => args.push(value),
            }
        }
        Ok(Ast::Call { name, inherits, args, attrs })
    }

    fn body(mut self) -> Result<FormulaBody> {
        let mut bindings = Vec::new();
        while let Some(name) = self.label() {
            bindings.push((name, self.expr()?));
            self.expect(";")?;
        }
        let mut results = vec![self.expr()?];
        while self.eat(",") {
            results.push(self.expr()?);
        }
        ensure!(self.0.trim().is_empty(), Internal, "a formula goes on with \"{}\"", self.0);
        Ok(FormulaBody { bindings, results })
    }
}

impl FormulaBody {
    pub fn parse(text: Text) -> Result<Self> {
        Parser(text).body()
    }
}

impl Clause {
    /// Reads a row of one of the library's tables, all of which the tests read.
    pub fn of_table(text: Text) -> Self {
        Self::parse(text).expect("the tables are well formed")
    }

    fn parse(text: Text) -> Result<Self> {
        let mut parser = Parser(text);
        let mut names = vec![parser.word()];
        while parser.eat("|") {
            names.push(parser.word());
        }
        parser.expect("(")?;
        let params = parser.list(")", |parser| Ok(parser.word()))?;
        let is_definition = parser.eat("is");
        parser.expect(if is_definition { "" } else { "->" })?;
        Ok(Self { names, params, is_definition, body: parser.body()? })
    }
}
