//! What the records of one process refer to.

use indexmap::IndexSet;
use kymo_store::*;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::capture::Capture;
use crate::cursor::Cursor;
use crate::error::Result;
use crate::gpus::Agent;

const GPU: u64 = 2;

/// An id, bare or in an object of its own.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Handle(pub u64);

impl From<Value> for Handle {
    fn from(value: Value) -> Self {
        let address = value
            .as_str()
            .and_then(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        Self(
            value["handle"]
                .as_u64()
                .or(value.as_u64())
                .or(address)
                .unwrap_or(0),
        )
    }
}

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
            .find(|it| !it.is_empty())
            .unwrap_or("[kernel]")
    }
}

#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
    pub operations: Vec<String>,
}

#[derive(Default)]
pub struct Definitions {
    metadata: Value,
    agents: Vec<Value>,
    code_objects: Vec<Value>,
    sample_totals: Value,
    pub symbols: FxHashMap<u64, Symbol>,
    pub counters: FxHashMap<u64, String>,
    /// By their numbers.
    pub kinds: Vec<Kind>,
    /// By correlation id: an index into `marker_texts`.
    markers: FxHashMap<u64, usize>,
    marker_texts: IndexSet<String>,
    pub instructions: Vec<String>,
    pub comments: Vec<String>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Definitions {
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
                        .map(|it: Symbol| (it.kernel_id, it))
                        .collect()
                }
                "counters" => cursor.each(|mut it: Value| {
                    let name = text(&it["name"]).into();
                    all.counters.insert(
                        Handle::from(it.get_mut("id").map(Value::take).unwrap_or_default()).0,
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
                "marker_api" => cursor.each(|it: Value| {
                    let index = self.marker_texts.insert_full(text(&it["value"]).into()).0;
                    self.markers
                        .extend(it["key"].as_u64().map(|key| (key, index)));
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
            .map(|it| &*self.marker_texts[*it])
    }

    pub fn host(&self) -> Host {
        let [
            name,
            machine_id,
            kernel_release,
            kernel_version,
            architecture,
        ] = [
            "hostname",
            "machine_id",
            "release",
            "version",
            "hardware_name",
        ]
        .map(|key| text(&self.metadata["node"][key]).into());
        Host {
            name,
            machine_id,
            kernel_release,
            kernel_version,
            architecture,
            clock: String::new(),
        }
    }

    pub fn define(&self, capture: &mut Capture) -> ProcessId {
        let number = |it: &Value| Handle::from(it.clone()).0;
        let words = self.metadata["command"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| text(it).into());
        let process = capture.add_process(number(&self.metadata["pid"]) as u32, words.collect());
        capture.lasts(
            process,
            ["init_time", "fini_time"].map(|key| self.metadata[key].as_u64()),
        );
        for it in self.agents.iter().filter(|it| it["type"] == GPU) {
            let [vendor, product, architecture] =
                ["vendor_name", "product_name", "name"].map(|key| text(&it[key]));
            let agent = Agent {
                node: number(&it["node_id"]),
                vendor,
                product,
                architecture,
            };
            capture
                .gpus
                .describe(number(&it["id"]), agent.device(|key| it[key].as_u64()));
        }
        for it in &self.code_objects {
            let [id, agent, load_base, load_size] =
                ["code_object_id", "agent_id", "load_base", "load_size"]
                    .map(|key| number(&it[key]));
            if let Some(device) = capture.gpus.known(agent, &mut capture.part) {
                let (uri, load_delta) = (
                    text(&it["uri"]).into(),
                    it["load_delta"].as_i64().unwrap_or(0),
                );
                capture.part.code_object(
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
        capture
            .part
            .lose_pc_samples(process, PcLosses { invalid, dropped });
        capture.samples.are_expected = !self.instructions.is_empty();
        process
    }
}
