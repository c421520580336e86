//! The arguments of calls. Their values are stored as numbers, and get their text when read.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(missing_docs)]

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Category, NameId, Note, PartWriter, Run, ValueForm};

/// The most values that are stored as text. Without a limit, the text of a struct could be new in
/// every call.
const MAX_TEXTS: usize = 200_000;

/// One parameter of a function, or one hardware counter of a dispatch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// The type, as the function's language writes it.
    pub type_name: String,
    pub form: ValueForm,
}

/// The arguments of one call, or the hardware counters of one dispatch, as they are stored.
#[derive(Clone, Debug, PartialEq)]
pub struct AttachedValues {
    /// The number of the list of parameters, from [`PartWriter::add_signature`].
    pub signature: u32,
    /// The values of all parameters, one after another.
    pub values: Vec<u64>,
}

/// The stored arguments of one call, as a reader sees them.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub parameters: &'a [Parameter],
    pub values: &'a [u64],
    /// The run's id for each of the part's names.
    pub(crate) names: &'a [NameId],
}

impl<'a> Arguments<'a> {
    /// Each parameter, with the values that belong to it.
    fn each(self) -> impl Iterator<Item = (&'a Parameter, &'a [u64])> {
        let mut values = self.values;
        self.parameters.iter().map_while(move |parameter| {
            Some((parameter, values.split_off(..parameter.form.width())?))
        })
    }

    /// Each parameter, with the text of its value.
    pub fn texts(self, run: &Run) -> impl Iterator<Item = (&'a Parameter, String)> {
        self.each().map(move |(parameter, values)| {
            let text = match (parameter.form, values) {
                (ValueForm::Text, [name]) if let Some(id) = self.names.get(*name as usize) => {
                    run.text(*id).into()
                }
                (form, _) => form.text(values),
            };
            (parameter, text)
        })
    }

    /// Each hardware counter's name and value.
    pub fn counts(self) -> impl Iterator<Item = (&'a str, f64)> {
        let counts = self
            .each()
            .filter(|(parameter, _)| parameter.form == ValueForm::Count);
        counts.map(|(parameter, values)| (&*parameter.name, f64::from_bits(values[0])))
    }
}

/// Defines lists of parameters in a part, for sources that name the parameters with each event. Its
/// results are for [`crate::GpuStream::push_with`].
#[derive(Default)]
pub struct Signatures {
    known: FxHashMap<Vec<Parameter>, u32>,
    /// How many values have been stored as text.
    texts: usize,
    /// How many values stand as `[other]`.
    folded: u64,
}

impl Signatures {
    /// Encodes a call's arguments, from the type, the name and the text of each.
    pub fn of_texts(
        &mut self,
        all: &[[impl AsRef<str>; 3]],
        part: &mut PartWriter,
    ) -> Option<AttachedValues> {
        let mut parameters = Vec::new();
        let mut values = Vec::new();
        for [type_name, name, text] in all {
            let (form, value) = match ValueForm::number(text.as_ref()) {
                Some(number) => number,
                None => (ValueForm::Text, self.text(text.as_ref(), part).into()),
            };
            parameters.push(Parameter {
                name: name.as_ref().into(),
                type_name: type_name.as_ref().into(),
                form,
            });
            values.push(value);
        }
        self.define(parameters, values, part)
    }

    /// Encodes a dispatch's hardware counters, from the name and the value of each.
    pub fn of_counts<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a str, f64)>,
        part: &mut PartWriter,
    ) -> Option<AttachedValues> {
        let mut parameters = Vec::new();
        let mut values = Vec::new();
        for (name, value) in all {
            parameters.push(Parameter {
                name: name.into(),
                type_name: "double".into(),
                form: ValueForm::Count,
            });
            values.push(value.to_bits());
        }
        self.define(parameters, values, part)
    }

    /// Encodes one named value as a note on a region.
    pub fn annotation(&mut self, name: &str, text: &str, part: &mut PartWriter) -> Note {
        let (form, value) = ValueForm::number(text).unzip();
        let value = value.unwrap_or_else(|| self.text(text, part).into());
        Note::Annotation {
            name: self.text(name, part),
            form,
            value,
        }
    }

    /// Notes what was left out.
    pub fn finish(&self, part: &mut PartWriter) {
        if self.folded > 0 {
            let count = self.folded;
            let text = format!(
                "{count} arguments stand as [other], as over {MAX_TEXTS} different ones are not \
                 numbers. Record a shorter window"
            );
            part.add_gap(crate::Gap::counted("arguments_folded", count, text));
        }
    }

    /// The id of a value that is stored as text.
    fn text(&mut self, text: &str, part: &mut PartWriter) -> NameId {
        if let Some(known) = part.known_name(Category::Symbol, text) {
            return known;
        }
        if self.texts >= MAX_TEXTS {
            self.folded += 1;
            return part.program_text("[other]");
        }
        self.texts += 1;
        part.program_text(text)
    }

    /// Defines a list of parameters if it is new. `None` if it is empty.
    fn define(
        &mut self,
        parameters: Vec<Parameter>,
        values: Vec<u64>,
        part: &mut PartWriter,
    ) -> Option<AttachedValues> {
        if values.is_empty() {
            return None;
        }
        let known = self.known.entry(parameters);
        let signature =
            *known.or_insert_with_key(|parameters| part.add_signature(parameters.clone()));
        Some(AttachedValues { signature, values })
    }
}
