//! The definitions that a part's events refer to.

use serde::{Deserialize, Serialize};

use crate::{Anchor, Category, Device, Host, Module, Name, Process, Thread, Totals, varint};

const NAME: u8 = 0;
const JSON: u8 = 1;

/// Names and devices are numbered in order. A later process or thread replaces an earlier one
/// with its number, and later totals replace earlier ones.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    #[serde(skip)]
    Name(Name),
    Start {
        host: Host,
        anchor: Anchor,
    },
    Process(u32, Process),
    Thread(u32, Thread),
    Device(Device),
    Module(Module),
    Gap(String),
    Totals(Totals),
    Close {
        anchor: Anchor,
        segment_bytes: Vec<u64>,
    },
}

impl Entry {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (tag, body) = match self {
            Self::Name(name) => (NAME, [&[name.category as u8], name.text.as_bytes()].concat()),
            other => (JSON, serde_json::to_vec(other).expect("entries have only string keys")),
        };
        out.push(tag);
        varint::put(out, body.len() as u64);
        out.extend(body);
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let tag = *bytes.split_off_first()?;
        let length = varint::take(bytes)? as usize;
        let body = bytes.split_off(..length)?;
        match tag {
            NAME => {
                let (category, text) = body.split_first()?;
                let category = *Category::ALL.get(*category as usize)?;
                Some(Self::Name(Name { category, text: str::from_utf8(text).ok()?.into() }))
            }
            JSON => serde_json::from_slice(body).ok(),
            _ => None,
        }
    }
}
