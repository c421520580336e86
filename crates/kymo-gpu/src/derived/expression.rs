//! The syntax tree of a derived counter, such as `100 * reduce(BUSY, max) / CYCLES`.
//!
//! A hardware counter has an *instance* in each unit of the GPU that counts it. The instances are
//! laid out in *dimensions*, such as the die and the shader engine. `reduce` and `select` work on
//! those dimensions.

use kymo_abi::gpu::rocprofiler::DIMENSIONS;

/// How deep brackets and functions may lie in each other, and definitions may use each other.
pub const MAX_NESTING: usize = 64;

/// A flag for each of the [`DIMENSIONS`].
pub type DimensionSet = [bool; DIMENSIONS.len()];

/// A derived counter's formula, or a part of one.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    /// Another counter, or a property of the GPU.
    Name {
        name: String,
        /// Where the name starts in the formula's text, for error messages.
        offset: usize,
    },
    /// Operators of one precedence, applied from left to right. A long sum is thus a list and not
    /// a deep tree, which could overflow the stack.
    Chain {
        first: Box<Self>,
        rest: Vec<(Operator, Self)>,
    },
    /// `reduce(...)`: merges the instances that differ only in `dimensions`.
    Reduce {
        operand: Box<Self>,
        reduction: Reduction,
        dimensions: DimensionSet,
    },
    /// `select(...)`: keeps the instances that pass all `filters`.
    Select {
        operand: Box<Self>,
        filters: Vec<DimensionFilter>,
    },
}

/// An arithmetic operator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// How `reduce` makes one number of several instances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
}

/// One condition of a `select`, such as `DIMENSION_XCC=[0, 1]`.
#[derive(Clone, Debug, PartialEq)]
pub struct DimensionFilter {
    /// An index into [`DIMENSIONS`].
    pub dimension: usize,
    /// The positions along that dimension that are kept.
    pub indexes: Vec<u8>,
}

/// What is wrong with a formula, and where.
#[derive(Debug, PartialEq)]
pub struct ExpressionError {
    pub reason: String,
    /// The byte of the formula's text at which the fault lies.
    pub offset: usize,
}

impl Expression {
    /// This expression and all those inside it, breadth first.
    pub fn subexpressions(&self) -> Vec<&Self> {
        let mut found = vec![self];
        let mut visited = 0;
        while let Some(&expression) = found.get(visited) {
            visited += 1;
            match expression {
                Self::Chain { first, rest } => {
                    found.push(first);
                    found.extend(rest.iter().map(|(_, operand)| operand));
                }
                Self::Reduce { operand, .. } | Self::Select { operand, .. } => found.push(operand),
                Self::Number(_) | Self::Name { .. } => {}
            }
        }
        found
    }

    /// Whether the outermost operation needs single instances, and not only each counter's sum.
    pub fn needs_instances(&self) -> bool {
        match self {
            Self::Reduce {
                operand,
                reduction,
                dimensions,
            } => {
                let is_total_of_one_counter = *reduction == Reduction::Sum
                    && !dimensions.contains(&false)
                    && matches!(**operand, Self::Name { .. });
                !is_total_of_one_counter
            }
            Self::Select { .. } => true,
            Self::Number(_) | Self::Name { .. } | Self::Chain { .. } => false,
        }
    }
}
