//! Reads the text of a derived counter.

use kymo_abi::rocprofiler::{DIMENSIONS, RESOLUTIONS};

/// How deep brackets and functions may lie in each other.
pub const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    /// With the offset of its first byte.
    Name(String, usize),
    /// Operators of one precedence, from left to right.
    Chain(Box<Self>, Vec<(u8, Self)>),
    /// Over those of the [`DIMENSIONS`] that are true.
    Reduce(Box<Self>, Reduction, [bool; DIMENSIONS.len()]),
    /// Each dimension, with the indexes that are kept.
    Select(Box<Self>, Vec<(usize, Vec<u8>)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Least,
    Most,
}

/// What is wrong, and the offset of the byte at which it is.
pub type Fault = (String, usize);

impl Expression {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let mut parser = Parser {
            text,
            rest: text,
            depth: 0,
        };
        let whole = parser.sum()?;
        if parser.peek().is_some() {
            parser.expected("an operator")
        } else {
            Ok(whole)
        }
    }

    /// This and all that it is made of.
    pub fn parts(&self) -> Vec<&Self> {
        let mut all = vec![self];
        for index in 0.. {
            match all.get(index).copied() {
                Some(Self::Chain(first, rest)) => {
                    all.extend([&**first].into_iter().chain(rest.iter().map(|it| &it.1)))
                }
                Some(Self::Reduce(inner, ..) | Self::Select(inner, _)) => all.push(inner),
                Some(_) => {}
                None => break,
            }
        }
        all
    }

    /// Whether the sums over the instances of its operands are not enough for it.
    pub fn needs_instances(&self) -> bool {
        match self {
            Self::Reduce(inner, how, over) => {
                *how != Reduction::Sum
                    || over.contains(&false)
                    || !matches!(**inner, Self::Name(..))
            }
            _ => matches!(self, Self::Select(..)),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_start();
        self.rest.bytes().next()
    }

    fn offset(&mut self) -> usize {
        self.peek();
        self.text.len() - self.rest.len()
    }

    fn expected<T>(&mut self, what: &str) -> Result<T, Fault> {
        Err((format!("expected {what}"), self.offset()))
    }

    fn take(&mut self, signs: &[u8]) -> Option<u8> {
        let sign = self.peek().filter(|it| signs.contains(it))?;
        self.rest = &self.rest[1..];
        Some(sign)
    }

    fn require(&mut self, sign: u8) -> Result<(), Fault> {
        self.take(&[sign])
            .map_or_else(|| self.expected(&format!("`{}`", sign as char)), |_| Ok(()))
    }

    /// NVIDIA's names have dots.
    fn word(&mut self) -> &'a str {
        self.peek();
        let is_outside = |it: char| !it.is_ascii_alphanumeric() && !"_.".contains(it);
        self.rest
            .split_at(self.rest.find(is_outside).unwrap_or(self.rest.len()))
            .0
    }

    /// Moves past `word`, and returns its meaning.
    fn accept<T>(&mut self, word: &str, meaning: T) -> T {
        self.rest = &self.rest[word.len()..];
        meaning
    }

    /// The index of the next word among `words`, each of which follows `prefix`.
    fn one_of(&mut self, prefix: &str, words: &[&str]) -> Result<usize, Fault> {
        let word = self.word();
        match words
            .iter()
            .position(|it| word.strip_prefix(prefix) == Some(it))
        {
            Some(index) => Ok(self.accept(word, index)),
            None => self.expected(&format!(
                "one of {prefix}{}",
                words.join(&format!(", {prefix}"))
            )),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        self.require(b'[')?;
        let mut all = vec![item(self)?];
        while self.take(b",").is_some() {
            all.push(item(self)?);
        }
        self.require(b']').map(|()| all)
    }

    fn chain(
        &mut self,
        signs: &[u8],
        operand: fn(&mut Self) -> Result<Expression, Fault>,
    ) -> Result<Expression, Fault> {
        let (first, mut rest) = (operand(self)?, Vec::new());
        while let Some(sign) = self.take(signs) {
            rest.push((sign, operand(self)?));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            Expression::Chain(first.into(), rest)
        })
    }

    fn sum(&mut self) -> Result<Expression, Fault> {
        if self.depth > MAX_NESTING {
            return Err((
                format!("it is nested more than {MAX_NESTING} deep"),
                self.offset(),
            ));
        }
        self.depth += 1;
        let sum = self.chain(b"+-", |it| it.chain(b"*/", Self::operand));
        self.depth -= 1;
        sum
    }

    fn operand(&mut self) -> Result<Expression, Fault> {
        let (word, offset) = (self.word(), self.offset());
        if word.starts_with(|it: char| it.is_ascii_digit() || it == '.') {
            return self.number(word);
        }
        self.accept(word, ());
        let inner = match (word, self.take(b"(")) {
            ("", None) => return self.expected("a number, a name or `(`"),
            (_, None) => return Ok(Expression::Name(word.into(), offset)),
            ("", _) => self.sum(),
            ("reduce", _) => self.reduce(),
            ("select", _) => self.select(),
            ("accumulate", _) => self.accumulate(),
            _ => {
                return Err((
                    "the functions are reduce, select and accumulate".into(),
                    offset,
                ));
            }
        }?;
        self.require(b')').map(|()| inner)
    }

    fn number(&mut self, word: &str) -> Result<Expression, Fault> {
        let after = &self.rest[word.len()..];
        let exponent = after
            .strip_prefix(['+', '-'])
            .filter(|_| word.ends_with(['e', 'E']));
        let more = exponent.map_or(0, |it| {
            1 + it.bytes().take_while(u8::is_ascii_digit).count()
        });
        let text = &self.rest[..word.len() + more];
        match text.parse() {
            Ok(number) => Ok(self.accept(text, Expression::Number(number))),
            Err(_) => self.expected("a number"),
        }
    }

    fn dimension(&mut self) -> Result<usize, Fault> {
        self.one_of("DIMENSION_", &DIMENSIONS)
    }

    fn reduce(&mut self) -> Result<Expression, Fault> {
        use Reduction::*;
        let inner = self.sum()?;
        self.require(b',')?;
        let how = [Sum, Mean, Least, Most][self.one_of("", &["sum", "avr", "min", "max"])?];
        let listed = self
            .take(b",")
            .map(|_| self.list(Self::dimension))
            .transpose()?;
        let over = std::array::from_fn(|it| listed.as_ref().is_none_or(|all| all.contains(&it)));
        Ok(Expression::Reduce(inner.into(), how, over))
    }

    fn select(&mut self) -> Result<Expression, Fault> {
        let index = |it: &mut Self| {
            let word = it.word();
            let index = word
                .parse()
                .or_else(|_| it.expected("an index from 0 to 255"))?;
            Ok(it.accept(word, index))
        };
        let inner = self.sum()?;
        self.require(b',')?;
        let kept = self.list(|it| {
            let dimension = it.dimension()?;
            it.require(b'=')?;
            Ok((dimension, it.list(index)?))
        })?;
        Ok(Expression::Select(inner.into(), kept))
    }

    /// The hardware does it, so it is a counter of its own.
    fn accumulate(&mut self) -> Result<Expression, Fault> {
        let (name, offset) = (self.word(), self.offset());
        if !name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_') {
            return self.expected("a counter's name");
        }
        self.accept(name, ());
        self.require(b',')?;
        let resolution = RESOLUTIONS.get(self.one_of("", &[&RESOLUTIONS[..], &["NONE"]].concat())?);
        Ok(Expression::Name(
            resolution.map_or(name.into(), |it| format!("{name}__{it}")),
            offset,
        ))
    }
}
