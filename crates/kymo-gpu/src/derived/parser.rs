//! Parses the formula of a derived counter, by recursive descent.
//!
//! ```text
//! sum     = product { ("+" | "-") product }
//! product = operand { ("*" | "/") operand }
//! operand = number | name | "(" sum ")"
//!         | "reduce(" sum "," ("sum" | "avr" | "min" | "max") [ "," list(dimension) ] ")"
//!         | "select(" sum "," list(dimension "=" list(index)) ")"
//!         | "accumulate(" name "," ("HIGH_RES" | "LOW_RES" | "NONE") ")"
//! list(x) = "[" x { "," x } "]"
//! ```

use kymo_abi::gpu::rocprofiler::{DIMENSIONS, RESOLUTIONS};

use super::expression::{
    DimensionFilter, Expression, ExpressionError, MAX_NESTING, Operator, Reduction,
};

type Parsed<T> = Result<T, ExpressionError>;

const SUM_OPERATORS: [(char, Operator); 2] = [('+', Operator::Add), ('-', Operator::Subtract)];
const PRODUCT_OPERATORS: [(char, Operator); 2] =
    [('*', Operator::Multiply), ('/', Operator::Divide)];
const REDUCTIONS: [(&str, Reduction); 4] = [
    ("sum", Reduction::Sum),
    ("avr", Reduction::Mean),
    ("min", Reduction::Min),
    ("max", Reduction::Max),
];

/// Parses a whole formula.
pub fn parse(text: &str) -> Parsed<Expression> {
    let mut parser = Parser {
        text,
        rest: text.trim_start(),
        depth: 0,
    };
    let expression = parser.sum()?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("an operator"));
    }
    Ok(expression)
}

/// A position in a formula.
struct Parser<'a> {
    text: &'a str,
    /// The end of `text` that has not been read. It never starts with a space.
    rest: &'a str,
    /// How many brackets and functions are open.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    /// Moves past `bytes`, and any space that follows them.
    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn expected(&self, what: &str) -> ExpressionError {
        ExpressionError {
            reason: format!("expected {what}"),
            offset: self.offset(),
        }
    }

    /// Moves past `sign` if it comes next, and returns whether it did.
    fn skip(&mut self, sign: char) -> bool {
        let is_next = self.rest.starts_with(sign);
        if is_next {
            self.advance(sign.len_utf8());
        }
        is_next
    }

    fn require(&mut self, sign: char) -> Parsed<()> {
        if !self.skip(sign) {
            return Err(self.expected(&format!("`{sign}`")));
        }
        Ok(())
    }

    /// The name or number that comes next, which may be empty. NVIDIA's names have dots.
    fn peek_word(&self) -> &'a str {
        let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && !"_.".contains(letter);
        &self.rest[..self.rest.find(ends_word).unwrap_or(self.rest.len())]
    }

    /// Reads `prefix` followed by one of `keywords`, and returns the index of that keyword.
    fn keyword(&mut self, prefix: &str, keywords: &[&str]) -> Parsed<usize> {
        let word = self.peek_word();
        let suffix = word.strip_prefix(prefix);
        let Some(index) = keywords.iter().position(|known| suffix == Some(known)) else {
            let choices = keywords.join(&format!(", {prefix}"));
            return Err(self.expected(&format!("one of {prefix}{choices}")));
        };
        self.advance(word.len());
        Ok(index)
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.require('[')?;
        let mut items = vec![item(self)?];
        while self.skip(',') {
            items.push(item(self)?);
        }
        self.require(']')?;
        Ok(items)
    }

    /// Reads operands with any of `operators` between them.
    fn chain(
        &mut self,
        operators: [(char, Operator); 2],
        operand: fn(&mut Self) -> Parsed<Expression>,
    ) -> Parsed<Expression> {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some((_, operator)) = operators.into_iter().find(|(sign, _)| self.skip(*sign)) {
            rest.push((operator, operand(self)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        let first = Box::new(first);
        Ok(Expression::Chain { first, rest })
    }

    fn sum(&mut self) -> Parsed<Expression> {
        if self.depth > MAX_NESTING {
            return Err(ExpressionError {
                reason: format!("it is nested more than {MAX_NESTING} deep"),
                offset: self.offset(),
            });
        }
        self.depth += 1;
        let sum = self.chain(SUM_OPERATORS, Self::product);
        self.depth -= 1;
        sum
    }

    fn product(&mut self) -> Parsed<Expression> {
        self.chain(PRODUCT_OPERATORS, Self::operand)
    }

    fn operand(&mut self) -> Parsed<Expression> {
        let word = self.peek_word();
        if word.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') {
            return self.number();
        }
        let offset = self.offset();
        self.advance(word.len());
        if !self.skip('(') {
            if word.is_empty() {
                return Err(self.expected("a number, a name or `(`"));
            }
            let name = word.into();
            return Ok(Expression::Name { name, offset });
        }
        let inside = match word {
            "" => self.sum()?,
            "reduce" => self.reduce_arguments()?,
            "select" => self.select_arguments()?,
            "accumulate" => self.accumulate_arguments()?,
            _ => {
                let reason = "the functions are reduce, select and accumulate".into();
                return Err(ExpressionError { reason, offset });
            }
        };
        self.require(')')?;
        Ok(inside)
    }

    fn number(&mut self) -> Parsed<Expression> {
        let word = self.peek_word();
        let mut length = word.len();
        // The sign in `2.5E-1` ends the word, but not the number.
        if word.ends_with(['e', 'E'])
            && let Some(exponent) = self.rest[length..].strip_prefix(['+', '-'])
        {
            length += 1 + exponent.bytes().take_while(u8::is_ascii_digit).count();
        }
        let Ok(number) = self.rest[..length].parse() else {
            return Err(self.expected("a number"));
        };
        self.advance(length);
        Ok(Expression::Number(number))
    }

    fn dimension(&mut self) -> Parsed<usize> {
        self.keyword("DIMENSION_", &DIMENSIONS)
    }

    fn reduce_arguments(&mut self) -> Parsed<Expression> {
        let operand = Box::new(self.sum()?);
        self.require(',')?;
        let (_, reduction) = REDUCTIONS[self.keyword("", &REDUCTIONS.map(|(name, _)| name))?];
        let mut dimensions = [true; DIMENSIONS.len()];
        if self.skip(',') {
            let listed = self.list(Self::dimension)?;
            dimensions = std::array::from_fn(|dimension| listed.contains(&dimension));
        }
        Ok(Expression::Reduce {
            operand,
            reduction,
            dimensions,
        })
    }

    fn select_arguments(&mut self) -> Parsed<Expression> {
        let operand = Box::new(self.sum()?);
        self.require(',')?;
        let filters = self.list(Self::dimension_filter)?;
        Ok(Expression::Select { operand, filters })
    }

    fn dimension_filter(&mut self) -> Parsed<DimensionFilter> {
        let dimension = self.dimension()?;
        self.require('=')?;
        let indexes = self.list(Self::index)?;
        Ok(DimensionFilter { dimension, indexes })
    }

    fn index(&mut self) -> Parsed<u8> {
        let word = self.peek_word();
        let Ok(index) = word.parse() else {
            return Err(self.expected("an index from 0 to 255"));
        };
        self.advance(word.len());
        Ok(index)
    }

    /// The hardware itself accumulates a level over cycles, so `accumulate(NAME, HIGH_RES)` becomes
    /// a counter of its own, called `NAME__HIGH_RES`.
    fn accumulate_arguments(&mut self) -> Parsed<Expression> {
        let level = self.peek_word();
        if !level.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_') {
            return Err(self.expected("a counter's name"));
        }
        let offset = self.offset();
        self.advance(level.len());
        self.require(',')?;
        let choice = self.keyword("", &[&RESOLUTIONS[..], &["NONE"]].concat())?;
        let name = match RESOLUTIONS.get(choice) {
            Some(resolution) => format!("{level}__{resolution}"),
            None => level.into(),
        };
        Ok(Expression::Name { name, offset })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(name: &str, offset: usize) -> Expression {
        let name = name.into();
        Expression::Name { name, offset }
    }

    #[test]
    fn a_product_binds_more_tightly_than_a_sum() {
        let product = Expression::Chain {
            first: name("B", 4).into(),
            rest: vec![(Operator::Divide, Expression::Number(2.0))],
        };
        let sum = Expression::Chain {
            first: name("A", 0).into(),
            rest: vec![(Operator::Subtract, product)],
        };
        assert_eq!(parse("A - B / 2"), Ok(sum));
    }

    #[test]
    fn a_name_may_have_dots_and_space_around_it() {
        assert_eq!(parse(" dram__bytes.sum\n"), Ok(name("dram__bytes.sum", 1)));
    }

    #[test]
    fn a_number_may_have_a_signed_exponent() {
        for (text, value) in [("1e3", 1000.0), ("2.5E-1", 0.25), (".5", 0.5)] {
            assert_eq!(parse(text), Ok(Expression::Number(value)));
        }
    }

    #[test]
    fn an_accumulation_is_a_counter_of_its_own() {
        assert_eq!(parse("accumulate(A, LOW_RES)"), Ok(name("A__LOW_RES", 11)));
        assert_eq!(parse("accumulate(A, NONE)"), Ok(name("A", 11)));
    }

    #[test]
    fn only_the_total_of_one_counter_needs_no_instances() {
        for (text, expected) in [
            ("reduce(A, sum)", false),
            ("reduce(A, max)", true),
            ("reduce(A, sum, [DIMENSION_XCC])", true),
            ("reduce(A / B, sum)", true),
            ("select(A, [DIMENSION_XCC=[0]])", true),
        ] {
            assert_eq!(parse(text).unwrap().needs_instances(), expected, "{text}");
        }
    }

    #[test]
    fn faults_are_named_with_their_offset() {
        for (text, offset, reason) in [
            ("A + * B", 4, "expected a number, a name or `(`"),
            ("A B", 2, "expected an operator"),
            ("-A", 0, "expected a number, a name or `(`"),
            ("(A + é", 5, "expected a number, a name or `(`"),
            ("(A", 2, "expected `)`"),
            ("1.2.3", 0, "expected a number"),
            ("reduce(A, mean)", 10, "expected one of sum, avr, min, max"),
            ("select(A, [DIMENSION_XCC=[0:2]])", 27, "expected `]`"),
            ("select(A, [DIMENSION_XCC=[256]])", 26, "expected an index"),
            ("accumulate(A + B, NONE)", 13, "expected `,`"),
            ("2 * log(A)", 4, "the functions are"),
        ] {
            let error = parse(text).unwrap_err();
            assert_eq!(error.offset, offset, "{text}");
            assert!(error.reason.starts_with(reason), "{text}: {error:?}");
        }
    }

    #[test]
    fn deep_brackets_are_refused_before_the_stack_overflows() {
        let nested = |depth| format!("{}1{}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(parse(&nested(64)), Ok(Expression::Number(1.0)));
        let error = parse(&nested(100_000)).unwrap_err();
        assert_eq!(error.offset, 65);
        assert_eq!(error.reason, "it is nested more than 64 deep");
    }
}
