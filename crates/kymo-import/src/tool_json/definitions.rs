//! Reads what the records of one process refer to in rocprofv3's JSON: its host, GPUs, kernels,
//! counters and names.

use indexmap::IndexSet;
use kymo_store::{CodeObject, Host, PcLosses, ProcessId};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::cursor::Cursor;
use crate::error::Result;
use crate::gpus::{Agent, amd_host};
use crate::part_builder::PartBuilder;

/// The `type` of an agent that is a GPU.
const GPU: u64 = 2;

/// An id, which the file gives as a number, as hexadecimal text, or in an object of its own.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Handle(pub u64);

impl From<Value> for Handle {
    fn from(value: Value) -> Self {
        let address = value
            .as_str()
            .and_then(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
        Self(
            value["handle"]
                .as_u64()
                .or(value.as_u64())
                .or(address)
                .unwrap_or(0),
        )
    }
}

/// A kernel's name and resources.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Symbol {
    kernel_id: u64,
    kernel_name: String,
    formatted_kernel_name: String,
    pub code_object_id: u32,
    pub group_segment_size: u32,
    pub sgpr_count: u32,
    pub arch_vgpr_count: u32,
    pub accum_vgpr_count: u32,
}

impl Symbol {
    pub fn name(&self) -> &str {
        [&*self.formatted_kernel_name, &self.kernel_name]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or("[kernel]")
    }
}

/// A kind of record, and the names of its operations by their numbers.
#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
    pub operations: Vec<String>,
}

/// The definitions of one process.
#[derive(Default)]
pub struct Definitions {
    metadata: Value,
    agents: Vec<Value>,
    code_objects: Vec<Value>,
    sample_totals: Value,
    /// The kernels, by id.
    pub symbols: FxHashMap<u64, Symbol>,
    /// The names of the hardware counters, by id.
    pub counters: FxHashMap<u64, String>,
    /// The kinds of record, by number.
    pub kinds: Vec<Kind>,
    /// The text of each marker, as an index into `marker_texts`, by its correlation id.
    markers: FxHashMap<u64, usize>,
    marker_texts: IndexSet<String>,
    /// The text of each sampled instruction, by number.
    pub instructions: Vec<String>,
    /// The source line of each sampled instruction, by number.
    pub comments: Vec<String>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Definitions {
    /// Reads the object of one process, and passes over its records.
    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let mut all = Self::default();
        cursor.enter(b'{')?;
        while let Some(key) = cursor.key()? {
            match &*key {
                "metadata" => all.metadata = cursor.value()?,
                "agents" => all.agents = cursor.list()?,
                "code_objects" => all.code_objects = cursor.list()?,
                "pc_sampling" => all.sample_totals = cursor.value()?,
                "kernel_symbols" => {
                    all.symbols = cursor
                        .list()?
                        .into_iter()
                        .map(|symbol: Symbol| (symbol.kernel_id, symbol))
                        .collect()
                }
                "counters" => cursor.each(|mut value: Value| {
                    let name = text(&value["name"]).into();
                    all.counters.insert(
                        Handle::from(value.get_mut("id").map(Value::take).unwrap_or_default()).0,
                        name,
                    );
                    Ok(())
                })?,
                "strings" => all.read_strings(cursor)?,
                _ => cursor.skip()?,
            }
        }
        Ok(all)
    }

    fn read_strings(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.enter(b'{')?;
        while let Some(key) = cursor.key()? {
            match &*key {
                "buffer_records" => self.kinds = cursor.list()?,
                "pc_sample_instructions" => self.instructions = cursor.list()?,
                "pc_sample_comments" => self.comments = cursor.list()?,
                "marker_api" => cursor.each(|value: Value| {
                    let index = self
                        .marker_texts
                        .insert_full(text(&value["value"]).into())
                        .0;
                    self.markers
                        .extend(value["key"].as_u64().map(|key| (key, index)));
                    Ok(())
                })?,
                _ => cursor.skip()?,
            }
        }
        Ok(())
    }

    pub fn marker(&self, correlation: u64) -> Option<&str> {
        self.markers
            .get(&correlation)
            .map(|index| &*self.marker_texts[*index])
    }

    pub fn host(&self) -> Host {
        amd_host(|key| text(&self.metadata["node"][key]).into())
    }

    /// Adds the process with its GPUs and code objects to the run, and returns its id.
    pub fn define(&self, builder: &mut PartBuilder) -> ProcessId {
        let number = |value: &Value| Handle::from(value.clone()).0;
        let words = self.metadata["command"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|word| text(word).into());
        let process = builder.add_process(number(&self.metadata["pid"]) as u32, words.collect());
        builder.lasts(
            process,
            ["init_time", "fini_time"].map(|key| self.metadata[key].as_u64()),
        );
        for described in self.agents.iter().filter(|agent| agent["type"] == GPU) {
            let [vendor, product, architecture] =
                ["vendor_name", "product_name", "name"].map(|key| text(&described[key]));
            let agent = Agent {
                node: number(&described["node_id"]),
                vendor,
                product,
                architecture,
            };
            builder.gpus.describe(
                number(&described["id"]),
                agent.device(|key| described[key].as_u64()),
            );
        }
        for object in &self.code_objects {
            let [id, agent, load_base, load_size] =
                ["code_object_id", "agent_id", "load_base", "load_size"]
                    .map(|key| number(&object[key]));
            if let Some(device) = builder.gpus.known(agent, &mut builder.part) {
                let (uri, load_delta) = (
                    text(&object["uri"]).into(),
                    object["load_delta"].as_i64().unwrap_or(0),
                );
                builder.part.code_object(
                    process,
                    id,
                    CodeObject {
                        device,
                        uri,
                        load_base,
                        load_size,
                        load_delta,
                    },
                );
            }
        }
        let [invalid, dropped] =
            ["invalid_samples", "dropped_samples"].map(|key| number(&self.sample_totals[key]));
        builder
            .part
            .lose_pc_samples(process, PcLosses { invalid, dropped });
        builder.samples.are_expected = !self.instructions.is_empty();
        process
    }
}
