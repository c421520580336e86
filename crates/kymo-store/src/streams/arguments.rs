//! The arguments of calls. Their values are stored as numbers, and get their text when read.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(missing_docs)]

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Category, NameId, Note, PartWriter, Run, ValueForm};

/// A struct's text differs with each of its members.
const MAX_TEXTS: usize = 200_000;

/// One parameter of a function, or one hardware counter of a dispatch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// The type, as the function's language writes it.
    pub type_name: String,
    pub form: ValueForm,
}

/// The stored arguments of one call.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub parameters: &'a [Parameter],
    pub values: &'a [u64],
    /// The run's id for each of the part's names.
    pub(crate) names: &'a [NameId],
}

impl<'a> Arguments<'a> {
    fn each(self) -> impl Iterator<Item = (&'a Parameter, &'a [u64])> {
        let mut values = self.values;
        self.parameters.iter().map_while(move |parameter| {
            Some((parameter, values.split_off(..parameter.form.width())?))
        })
    }

    /// Each parameter, with the text of its value.
    pub fn texts(self, run: &Run) -> impl Iterator<Item = (&'a Parameter, String)> {
        self.each().map(move |(parameter, values)| {
            let name = (parameter.form == ValueForm::Text)
                .then(|| self.names.get(values[0] as usize))
                .flatten();
            (
                parameter,
                name.map_or_else(|| parameter.form.text(values), |id| run.text(*id).into()),
            )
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
    ) -> Option<(u32, Vec<u64>)> {
        let describe = |[type_name, name, text]: [&str; 3]| {
            let (form, value) = ValueForm::number(text)
                .unwrap_or_else(|| (ValueForm::Text, self.text(text, part).into()));
            (
                Parameter {
                    name: name.into(),
                    type_name: type_name.into(),
                    form,
                },
                value,
            )
        };
        let both = all
            .iter()
            .map(|texts| texts.each_ref().map(AsRef::as_ref))
            .map(describe)
            .unzip();
        self.define(both, part)
    }

    /// Encodes a dispatch's hardware counters, from the name and the value of each.
    pub fn of_counts<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a str, f64)>,
        part: &mut PartWriter,
    ) -> Option<(u32, Vec<u64>)> {
        let parameter = |name: &str| Parameter {
            name: name.into(),
            type_name: "double".into(),
            form: ValueForm::Count,
        };
        self.define(
            all.map(|(name, value)| (parameter(name), value.to_bits()))
                .unzip(),
            part,
        )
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

    fn text(&mut self, text: &str, part: &mut PartWriter) -> NameId {
        part.known_name(Category::Symbol, text).unwrap_or_else(|| {
            let is_kept = self.texts < MAX_TEXTS;
            (self.texts, self.folded) = (self.texts + 1, self.folded + u64::from(!is_kept));
            part.program_text(if is_kept { text } else { "[other]" })
        })
    }

    fn define(
        &mut self,
        (parameters, values): (Vec<Parameter>, Vec<u64>),
        part: &mut PartWriter,
    ) -> Option<(u32, Vec<u64>)> {
        (!values.is_empty()).then(|| {
            (
                *self
                    .known
                    .entry(parameters)
                    .or_insert_with_key(|parameters| part.add_signature(parameters.clone())),
                values,
            )
        })
    }
}
