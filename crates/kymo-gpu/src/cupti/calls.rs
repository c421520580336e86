//! The names and the arguments of CUDA's calls.

use std::collections::BTreeMap;

use kymo_store::{Category, Form, NameId, Parameter, PartWriter};
use rustc_hash::FxHashMap;

/// A line for each call: its name, and for each parameter `|NAME:TYPE:FORM:OFFSET:SIZE`.
/// `scripts/cuda_signatures.py` writes it.
const SIGNATURES: &str = include_str!("signatures.txt");
/// Arguments come at the start of a call, and its record at most a few flushes after the end.
const MAX_ARGUMENTS: usize = 1 << 18;

/// Record kind and callback id.
pub type CallId = (u32, u32);

struct Call {
    /// With its version.
    text: String,
    name: Option<NameId>,
    signature: Option<Option<Signature>>,
}

struct Signature {
    id: u32,
    /// The form, offset and size of each.
    places: Vec<(Form, usize, usize)>,
}

#[derive(Default)]
pub struct Calls {
    known: FxHashMap<CallId, Call>,
    /// By correlation id.
    arguments: BTreeMap<(u32, CallId), Vec<u64>>,
}

impl Calls {
    pub fn define(&mut self, id: CallId, text: String) {
        self.known.insert(
            id,
            Call {
                text,
                name: None,
                signature: None,
            },
        );
    }

    /// `None` for a call that is not recorded.
    pub fn name(&mut self, id: CallId, part: &mut PartWriter) -> Option<NameId> {
        let Call { text, name, .. } = self.known.get_mut(&id)?;
        Some(*name.get_or_insert_with(|| part.name(Category::CudaApi, &without_version(text))))
    }

    pub fn add_arguments(
        &mut self,
        id: CallId,
        correlation: u32,
        bytes: &[u8],
        part: &mut PartWriter,
    ) -> Option<()> {
        let Call {
            text, signature, ..
        } = self.known.get_mut(&id)?;
        let signature = signature
            .get_or_insert_with(|| define_signature(text, part))
            .as_ref()?;
        let mut values = Vec::new();
        for &(form, offset, size) in &signature.places {
            let field = bytes.get(offset..offset + size)?;
            values.extend(
                field
                    .chunks(size / form.width().max(1))
                    .take(form.width())
                    .map(|it| value(form, it)),
            );
        }
        self.arguments.insert((correlation, id), values);
        if self.arguments.len() > MAX_ARGUMENTS {
            self.arguments.pop_first();
        }
        Some(())
    }

    /// The signature's number, and the values.
    pub fn take_arguments(&mut self, id: CallId, correlation: u32) -> Option<(u32, Vec<u64>)> {
        let values = self.arguments.remove(&(correlation, id))?;
        Some((
            self.known.get(&id)?.signature.as_ref()?.as_ref()?.id,
            values,
        ))
    }
}

fn value(form: Form, bytes: &[u8]) -> u64 {
    let (raw, unused) = (
        bytes
            .iter()
            .rev()
            .fold(0, |all, byte| all << 8 | u64::from(*byte)),
        64 - 8 * bytes.len(),
    );
    match form {
        Form::Signed => ((raw << unused) as i64 >> unused) as u64,
        Form::Real if bytes.len() == 4 => f64::from(f32::from_bits(raw as u32)).to_bits(),
        _ => raw,
    }
}

fn define_signature(call: &str, part: &mut PartWriter) -> Option<Signature> {
    let fields = SIGNATURES
        .lines()
        .find_map(|line| line.strip_prefix(call)?.strip_prefix('|'))?;
    let parse = |field: &str| {
        let [name, type_name, form, offset, size] =
            Vec::from_iter(field.split(':')).try_into().ok()?;
        let forms = [
            Form::Address,
            Form::Signed,
            Form::Unsigned,
            Form::Real,
            Form::Triple,
            Form::Opaque,
        ];
        let form = forms["asurto".find(form)?];
        Some((
            Parameter {
                name: name.into(),
                type_name: type_name.into(),
                form,
            },
            (form, offset.parse().ok()?, size.parse().ok()?),
        ))
    };
    let (parameters, places) = fields
        .split('|')
        .map(parse)
        .collect::<Option<(Vec<_>, Vec<_>)>>()?;
    Some(Signature {
        id: part.add_signature(parameters),
        places,
    })
}

/// `cudaLaunchKernel_v7000` is `cudaLaunchKernel` to its users.
fn without_version(name: &str) -> String {
    let is_version = |it: &&str| {
        it.strip_prefix('v')
            .is_some_and(|it| it.parse::<u32>().is_ok())
    };
    name.split('_')
        .filter(|word| !is_version(word))
        .collect::<Vec<_>>()
        .join("_")
}
