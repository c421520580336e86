//! Decodes amdgpu's `gpu_metrics` file. Offsets are those of the driver's structs.

use Field::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    EdgeTemperature,
    HotspotTemperature,
    MemoryTemperature,
    Power,
    GfxBusy,
    UmcBusy,
    MmBusy,
    /// One for each engine.
    VcnBusy,
    JpegBusy,
    Energy,
    /// One for each die.
    GfxClock,
    PcieWidth,
    PcieSpeed,
    XgmiWidth,
    XgmiSpeed,
    PcieTotal,
    PcieRate,
    /// One for each link.
    XgmiRead,
    XgmiWritten,
}

/// Each field's bytes and count, and its offset in 1.0, 1.1 to 1.3, 1.4, 1.5, 1.6, and 1.7 and 1.8.
const DISCRETE: [(Field, usize, usize, [usize; 6]); 22] = [
    (EdgeTemperature, 2, 1, [16, 4, 0, 0, 0, 0]),
    (HotspotTemperature, 2, 1, [18, 6, 4, 4, 4, 4]),
    (MemoryTemperature, 2, 1, [20, 8, 6, 6, 6, 6]),
    (Power, 2, 1, [34, 22, 10, 10, 10, 10]),
    (GfxBusy, 2, 1, [28, 16, 12, 12, 12, 12]),
    (UmcBusy, 2, 1, [30, 18, 14, 14, 14, 14]),
    (MmBusy, 2, 1, [32, 20, 0, 0, 0, 0]),
    (VcnBusy, 2, 4, [0, 0, 16, 16, 0, 0]),
    (JpegBusy, 2, 32, [0, 0, 0, 24, 0, 0]),
    // Earlier revisions do not state its unit.
    (Energy, 8, 1, [0, 0, 24, 88, 16, 24]),
    (GfxClock, 2, 1, [54, 54, 0, 0, 0, 0]),
    (GfxClock, 2, 8, [0, 0, 240, 312, 264, 296]),
    (PcieWidth, 1, 1, [74, 0, 0, 0, 0, 0]),
    (PcieSpeed, 1, 1, [75, 0, 0, 0, 0, 0]),
    (PcieWidth, 2, 1, [0, 74, 48, 112, 60, 68]),
    (PcieSpeed, 2, 1, [0, 76, 50, 114, 62, 70]),
    (XgmiWidth, 2, 1, [0, 0, 52, 116, 64, 72]),
    (XgmiSpeed, 2, 1, [0, 0, 54, 118, 66, 74]),
    (PcieTotal, 8, 1, [0, 0, 64, 128, 80, 88]),
    (PcieRate, 8, 1, [0, 0, 72, 136, 88, 96]),
    (XgmiRead, 8, 8, [0, 0, 104, 176, 128, 136]),
    (XgmiWritten, 8, 8, [0, 0, 168, 240, 192, 200]),
];
/// The same in 2.0, 2.1 to 2.4, and 3.0.
const INTEGRATED: [(Field, usize, usize, [usize; 3]); 6] = [
    (EdgeTemperature, 2, 1, [16, 4, 4]),
    (GfxBusy, 2, 1, [40, 28, 42]),
    (MmBusy, 2, 1, [42, 30, 44]),
    (Power, 2, 1, [44, 40, 0]),
    (Power, 4, 1, [0, 0, 112]),
    (GfxClock, 2, 1, [80, 76, 174]),
];
/// In 1.6, 1.7 and 1.8: where the number of partitions is, their size, and their JPEG engines.
const PARTITIONS: [[usize; 3]; 3] = [[306, 168, 32], [338, 232, 32], [338, 440, 40]];
const MAX_PARTITIONS: u64 = 8;
/// By the ids of 1.9, which describes itself.
const ATTRIBUTES: [(u64, Field); 17] = [
    (0, HotspotTemperature),
    (1, MemoryTemperature),
    (3, Power),
    (4, GfxBusy),
    (5, UmcBusy),
    (7, Energy),
    (16, PcieWidth),
    (17, PcieSpeed),
    (18, XgmiWidth),
    (19, XgmiSpeed),
    (22, PcieTotal),
    (23, PcieRate),
    (29, XgmiRead),
    (30, XgmiWritten),
    (33, GfxClock),
    (41, JpegBusy),
    (42, VcnBusy),
];

struct Place {
    field: Field,
    partition: Option<usize>,
    offset: usize,
    bytes: usize,
    count: usize,
}

pub struct Value {
    pub partition: Option<usize>,
    pub index: usize,
    /// In degrees, watts, percent, joules, hertz, GT/s or bytes.
    pub value: f64,
}

pub struct Table<'a> {
    bytes: &'a [u8],
    revision: (u8, u8),
    places: Vec<Place>,
}

fn places_in<const N: usize>(
    layouts: &[(Field, usize, usize, [usize; N])],
    column: usize,
) -> Vec<Place> {
    let all = layouts.iter().map(|&(field, bytes, count, offsets)| Place {
        field,
        partition: None,
        offset: offsets[column],
        bytes,
        count,
    });
    all.filter(|it| it.offset != 0).collect()
}

impl<'a> Table<'a> {
    /// The error says what is wrong with it.
    pub fn parse(file: &'a [u8]) -> Result<Self, String> {
        let damaged = || "is cut short".to_owned();
        let &[low, high, format, content] = file.first_chunk().ok_or_else(damaged)?;
        let bytes = file.get(..u16::from_le_bytes([low, high]).into());
        let mut table = Self {
            bytes: bytes.unwrap_or_default(),
            revision: (format, content),
            places: Vec::new(),
        };
        table.places = match table.revision {
            (1, 0..=8) => places_in(&DISCRETE, [0, 1, 1, 1, 2, 3, 4, 5, 5][usize::from(content)]),
            (1, 9) => table.attributes().ok_or_else(damaged)?,
            (2, 0..=4) => places_in(&INTEGRATED, content.min(1).into()),
            (3, 0) => places_in(&INTEGRATED, 2),
            _ => return Err(format!("has the unknown revision {format}.{content}")),
        };
        if let (1, 6..=8) = table.revision {
            table.add_partitions(PARTITIONS[usize::from(content) - 6]);
        }
        let is_whole = table
            .places
            .iter()
            .all(|it| it.offset + it.bytes * it.count <= table.bytes.len());
        is_whole.then_some(table).ok_or_else(damaged)
    }

    /// `None` also for all ones, which stands for a value that is not available.
    fn number(&self, offset: usize, bytes: usize) -> Option<u64> {
        let own = self
            .bytes
            .get(offset..offset + bytes)
            .filter(|it| it.iter().any(|byte| *byte != 0xff))?;
        Some(
            own.iter()
                .rev()
                .fold(0, |all, byte| all << 8 | u64::from(*byte)),
        )
    }

    fn add_partitions(&mut self, [count_at, size, jpeg_engines]: [usize; 3]) {
        for partition in 0..self
            .number(count_at, 2)
            .unwrap_or(1)
            .clamp(1, MAX_PARTITIONS) as usize
        {
            let jpeg = count_at + 6 + partition * size + 32;
            let places = [
                (JpegBusy, jpeg, jpeg_engines),
                (VcnBusy, jpeg + 2 * jpeg_engines, 4),
            ];
            self.places
                .extend(places.map(|(field, offset, count)| Place {
                    field,
                    partition: Some(partition),
                    offset,
                    bytes: 2,
                    count,
                }));
        }
    }

    fn attributes(&self) -> Option<Vec<Place>> {
        let (mut places, mut offset) = (Vec::new(), 8);
        for _ in 0..self.number(4, 4)? {
            let code = self.number(offset, 8)?;
            let (count, kind) = (
                code as usize & 1023,
                Some(code >> 20 & 15).filter(|it| *it < 8)?,
            );
            let (bytes, known) = (
                1 << (kind / 2),
                ATTRIBUTES.iter().find(|it| it.0 == code >> 10 & 1023),
            );
            places.extend(known.map(|&(_, field)| Place {
                field,
                partition: None,
                offset: offset + 8,
                bytes,
                count,
            }));
            offset += 8 + bytes * count;
        }
        Some(places)
    }

    /// Whether the driver states the units of its busy shares and its power.
    pub fn states_its_units(&self) -> bool {
        !matches!(self.revision, (2, 0..=3))
    }

    /// What a number is multiplied by, and then divided by.
    fn scale(&self, field: Field) -> [f64; 2] {
        match (field, self.revision.0) {
            (EdgeTemperature, 2..) | (GfxBusy | MmBusy, 2) => [1.0, 100.0],
            (Power, 2..) => [1.0, 1e3],
            (Energy, _) => [1.0, 65536.0],
            (PcieSpeed, _) => [1.0, 10.0],
            (GfxClock, _) => [1e6, 1.0],
            // The rate is in Mb/s, as AMD's tools have it, though the kernel's header says GB/s.
            (PcieRate, _) => [1e6, 8.0],
            // The firmware adds to its accumulators each millisecond, which makes this one kilobits.
            (PcieTotal, _) => [1e3, 8.0],
            (XgmiRead | XgmiWritten, _) => [1e3, 1.0],
            _ => [1.0; 2],
        }
    }

    /// Those that are available.
    pub fn values(&self, field: Field) -> impl Iterator<Item = Value> {
        let [times, over] = self.scale(field);
        self.places
            .iter()
            .filter(move |it| it.field == field)
            .flat_map(move |it| {
                (0..it.count).filter_map(move |index| {
                    let value =
                        self.number(it.offset + index * it.bytes, it.bytes)? as f64 * times / over;
                    Some(Value {
                        partition: it.partition,
                        index,
                        value,
                    })
                })
            })
    }

    pub fn highest(&self, field: Field) -> Option<f64> {
        self.values(field).map(|it| it.value).reduce(f64::max)
    }
}
