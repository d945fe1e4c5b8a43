//! Reads formulas. They are part of the program, so one that is malformed is an internal error.

use base::error::{Result, bail, ensure};
use graph::Attr;

type Text = &'static str;

#[derive(Debug)]
pub enum Expr {
    Float(f64),
    Literal(Attr),
    Name(Text),
    /// `$name`
    Attribute(Text),
    /// `[a, ..b]`, with `true` beside the items that are spread.
    Vector(Vec<(bool, Expr)>),
    /// Operators are calls too. `inherits` is the `@` of `Op@(...)`.
    Call {
        name: Text,
        inherits: bool,
        args: Vec<Expr>,
        attrs: Vec<(Text, Expr)>,
    },
    /// `value.1`
    Output(Box<Expr>, usize),
    /// `condition ? then : otherwise`
    Choice(Box<[Expr; 3]>),
}

/// `name = value; ... result, result`
#[derive(Debug)]
pub struct Body {
    pub bindings: Vec<(Text, Expr)>,
    pub results: Vec<Expr>,
}

/// `Name|Other(params) -> body`, or the same with `is`.
#[derive(Debug)]
pub struct Clause {
    pub names: Vec<Text>,
    pub params: Vec<Text>,
    pub is_definition: bool,
    pub body: Body,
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

fn call(name: Text, args: Vec<Expr>) -> Expr {
    Expr::Call { name, inherits: false, args, attrs: Vec::new() }
}

/// The text that is left to read.
#[derive(Clone, Copy)]
struct Parser(Text);

impl Parser {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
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
        let is_label = !ahead.eat("==") && ahead.eat("=");
        is_label.then(|| *self = ahead).map(|()| name)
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

    fn expr(&mut self) -> Result<Expr> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.expr()?;
        self.expect(":")?;
        Ok(Expr::Choice(Box::new([condition, then, self.expr()?])))
    }

    fn binary(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, op)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = call(op, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expr> {
        if let Some((_, op)) = [("-", "Neg"), ("!", "LogicalNot")].into_iter().find(|(token, _)| self.eat(token)) {
            return Ok(call(op, vec![self.unary()?]));
        }
        let value = self.atom()?;
        let mut ahead = *self;
        match ahead.eat(".").then(|| ahead.word().parse()) {
            Some(Ok(output)) => {
                *self = ahead;
                Ok(Expr::Output(Box::new(value), output))
            }
            _ => Ok(value),
        }
    }

    fn atom(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.expr()?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("[") {
            return self.list("]", |parser| Ok((parser.eat(".."), parser.expr()?))).map(Expr::Vector);
        }
        if self.eat("$") {
            return Ok(Expr::Attribute(self.word()));
        }
        if self.eat("'") {
            let text = self.take(|c| c != '\'');
            return self.expect("'").map(|()| Expr::Literal(text.into()));
        }
        if self.0.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
            let digits = self.take(|c| c.is_ascii_digit() || c == '.' || c == 'e');
            return match (digits.parse(), digits.parse()) {
                (Ok(whole), _) => Ok(Expr::Literal(Attr::Int(whole))),
                (_, Ok(float)) => Ok(Expr::Float(float)),
                _ => bail!(Internal, "a formula has the number {digits}"),
            };
        }
        let name = self.word();
        ensure!(!name.is_empty(), Internal, "a formula lacks a value before \"{}\"", self.0);
        let inherits = self.eat("@");
        if !self.eat("(") {
            return Ok(name.parse().map_or(Expr::Name(name), |flag| Expr::Literal(Attr::Bool(flag))));
        }
        let (mut args, mut attrs) = (Vec::new(), Vec::new());
        for (label, value) in self.list(")", |parser| Ok((parser.label(), parser.expr()?)))? {
            match label {
                Some(label) => attrs.push((label, value)),
                None => args.push(value),
            }
        }
        Ok(Expr::Call { name, inherits, args, attrs })
    }

    fn body(mut self) -> Result<Body> {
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
        Ok(Body { bindings, results })
    }
}

impl Body {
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
