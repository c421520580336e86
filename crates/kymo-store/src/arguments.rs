//! The arguments of calls. Their values are stored as numbers, and get their text when read.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// As its language writes it.
    pub type_name: String,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Address,
    Signed,
    Unsigned,
    /// The bits of an `f64`.
    Real,
    /// Three values.
    Triple,
    /// A struct, which has no value.
    Opaque,
}

impl Form {
    /// How its values are shown.
    pub fn text(self, values: &[u64]) -> String {
        match (self, values) {
            (Self::Address, [value]) => format!("{value:#x}"),
            (Self::Signed, [value]) => (*value as i64).to_string(),
            (Self::Real, [value]) => f64::from_bits(*value).to_string(),
            (_, [value]) => value.to_string(),
            (_, [x, y, z]) => format!("{{x={x}, y={y}, z={z}}}"),
            _ => "{...}".into(),
        }
    }

    /// How many values it takes.
    pub fn width(self) -> usize {
        match self {
            Self::Triple => 3,
            Self::Opaque => 0,
            _ => 1,
        }
    }
}

/// Those of one call.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub parameters: &'a [Parameter],
    pub values: &'a [u64],
}

impl<'a> Arguments<'a> {
    /// Each parameter, with the text of its value.
    pub fn texts(self) -> impl Iterator<Item = (&'a Parameter, String)> {
        let mut values = self.values;
        self.parameters
            .iter()
            .map_while(move |it| Some((it, it.form.text(values.split_off(..it.form.width())?))))
    }
}
