//! The names and the arguments of a process's calls of CUDA.
//!
//! The record of a call has only a number for its function, whose name is sent once. Arguments are sent
//! as the call begins, as the bytes of a C struct. A table of signatures says where each lies in that.

use std::collections::BTreeMap;

use kymo_abi::gpu::cupti_messages::CallId;
use kymo_store::{AttachedValues, Category, NameId, Parameter, PartWriter, ValueForm};
use rustc_hash::FxHashMap;

use crate::bounded::insert_bounded;

/// A line for each function: its name, and for each parameter `|NAME:TYPE:FORM:OFFSET:SIZE`.
/// `scripts/cuda_signatures.py` writes it.
const SIGNATURES: &str = include_str!("signatures.txt");
/// How many calls' arguments wait for their records, which come at most a few flushes after the end.
const MAX_WAITING_ARGUMENTS: usize = 1 << 18;

/// A function whose calls are recorded.
struct Function {
    /// CUPTI's name for it, which may end in a version.
    versioned_name: String,
    /// The run's name for it, once it has been called.
    name: Option<NameId>,
    signature: std::cell::OnceCell<Option<Signature>>,
}

struct Signature {
    /// The run's number for the list of parameters.
    id: u32,
    fields: Vec<ArgumentField>,
}

/// Where one argument lies in a function's struct of arguments.
struct ArgumentField {
    form: ValueForm,
    offset: usize,
    size: usize,
}

/// The functions of CUDA that one process records, and the arguments of their recent calls.
#[derive(Default)]
pub struct CallTable {
    functions: FxHashMap<CallId, Function>,
    /// By correlation id first, so that the oldest are evicted.
    arguments: BTreeMap<(u32, CallId), AttachedValues>,
}

impl CallTable {
    /// Notes that the calls of a function are recorded.
    pub fn define(&mut self, id: CallId, versioned_name: String) {
        self.functions.insert(
            id,
            Function {
                versioned_name,
                name: None,
                signature: Default::default(),
            },
        );
    }

    /// The run's name for a function, or `None` if its calls are not recorded.
    pub fn name(&mut self, id: CallId, part: &mut PartWriter) -> Option<NameId> {
        let Function {
            versioned_name,
            name,
            ..
        } = self.functions.get_mut(&id)?;
        Some(
            *name.get_or_insert_with(|| {
                part.name(Category::CudaApi, &without_version(versioned_name))
            }),
        )
    }

    /// Keeps the arguments of a call until its record comes, if its function's signature is known.
    pub fn add_arguments(
        &mut self,
        id: CallId,
        correlation: u32,
        bytes: &[u8],
        part: &mut PartWriter,
    ) {
        if let Some(function) = self.functions.get(&id)
            && let Some(signature) = function
                .signature
                .get_or_init(|| Signature::define(&function.versioned_name, part))
            && let Some(values) = signature.read(bytes)
        {
            insert_bounded(
                &mut self.arguments,
                (correlation, id),
                values,
                MAX_WAITING_ARGUMENTS,
            );
        }
    }

    /// Removes the arguments of a call whose record has come.
    pub fn take_arguments(&mut self, id: CallId, correlation: u32) -> Option<AttachedValues> {
        self.arguments.remove(&(correlation, id))
    }
}

impl Signature {
    /// Stores the signature of a function, if [`SIGNATURES`] has it.
    fn define(function: &str, part: &mut PartWriter) -> Option<Self> {
        let line = SIGNATURES
            .lines()
            .find_map(|line| line.strip_prefix(function)?.strip_prefix('|'))?;
        let (parameters, fields) = line
            .split('|')
            .map(parse_parameter)
            .collect::<Option<(Vec<_>, Vec<_>)>>()?;
        Some(Self {
            id: part.add_signature(parameters),
            fields,
        })
    }

    /// Reads a call's struct of arguments, unless that is cut short.
    fn read(&self, bytes: &[u8]) -> Option<AttachedValues> {
        let mut values = Vec::new();
        for &ArgumentField { form, offset, size } in &self.fields {
            // A `dim3` is three values, and an opaque struct none.
            let count = form.width();
            for number in bytes
                .get(offset..offset + size)?
                .chunks(size / count.max(1))
                .take(count)
            {
                values.push(widen(form, number));
            }
        }
        Some(AttachedValues {
            signature: self.id,
            values,
        })
    }
}

fn parse_parameter(text: &str) -> Option<(Parameter, ArgumentField)> {
    let [name, type_name, form, offset, size] = Vec::from_iter(text.split(':')).try_into().ok()?;
    let form = match form {
        "a" => ValueForm::Address,
        "s" => ValueForm::Signed,
        "u" => ValueForm::Unsigned,
        "r" => ValueForm::Real,
        "t" => ValueForm::Triple,
        "o" => ValueForm::Opaque,
        _ => return None,
    };
    let field = ArgumentField {
        form,
        offset: offset.parse().ok()?,
        size: size.parse().ok()?,
    };
    Some((
        Parameter {
            name: name.into(),
            type_name: type_name.into(),
            form,
        },
        field,
    ))
}

/// Turns a little-endian number of one to eight bytes into the 64 bits that are stored.
fn widen(form: ValueForm, bytes: &[u8]) -> u64 {
    let raw = bytes
        .iter()
        .rfold(0, |high, byte| high << 8 | u64::from(*byte));
    let unused_bits = 64 - 8 * bytes.len();
    match form {
        ValueForm::Signed => ((raw << unused_bits) as i64 >> unused_bits) as u64,
        ValueForm::Real if bytes.len() == 4 => f64::from(f32::from_bits(raw as u32)).to_bits(),
        _ => raw,
    }
}

/// `cudaLaunchKernel_v7000` is `cudaLaunchKernel` to its users.
fn without_version(name: &str) -> String {
    let is_version = |word: &str| {
        word.strip_prefix('v')
            .is_some_and(|digits| digits.parse::<u32>().is_ok())
    };
    Vec::from_iter(name.split('_').filter(|word| !is_version(word))).join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_is_removed_from_a_name() {
        assert_eq!(without_version("cudaMemcpy_ptds_v7000"), "cudaMemcpy_ptds");
        assert_eq!(without_version("cuMemcpyHtoD_v2_ptds"), "cuMemcpyHtoD_ptds");
        assert_eq!(without_version("cuda_very"), "cuda_very");
    }

    #[test]
    fn narrow_numbers_keep_their_values() {
        assert_eq!(widen(ValueForm::Signed, &(-2i32).to_le_bytes()) as i64, -2);
        assert_eq!(widen(ValueForm::Unsigned, &[0xfe, 0xff]), 0xfffe);
        assert_eq!(
            widen(ValueForm::Real, &1.5f32.to_le_bytes()),
            1.5f64.to_bits()
        );
    }

    #[test]
    fn every_parameter_in_the_table_can_be_read() {
        for line in SIGNATURES.lines() {
            assert!(
                line.split('|')
                    .skip(1)
                    .all(|text| parse_parameter(text).is_some()),
                "{line}"
            );
        }
    }
}
