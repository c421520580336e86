//! Decodes amdgpu's `gpu_metrics` file, a binary table with most of a card's metrics.
//!
//! It starts with its size (two bytes) and its revision: a format and a content number (a byte
//! each).

use std::fmt;

use super::layouts::{self, Field, FieldLocation, PartitionLayout};

/// The revision whose table lists its own fields.
const SELF_DESCRIBING: (u8, u8) = (1, 9);
/// How many partitions a table has room for.
const MAX_PARTITIONS: u64 = 8;

/// Why a table cannot be read. Its text goes on from the name of the file.
#[derive(Debug, PartialEq)]
pub enum TableError {
    CutShort,
    UnknownRevision { format: u8, content: u8 },
}

impl fmt::Display for TableError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CutShort => write!(formatter, "is cut short"),
            Self::UnknownRevision { format, content } => {
                write!(formatter, "has the unknown revision {format}.{content}")
            }
        }
    }
}

/// One number of a field.
pub struct FieldValue {
    /// The partition of the card that it describes, if each has its own.
    pub partition: Option<usize>,
    /// The engine, die or link that it describes.
    pub index: usize,
    /// The number in degrees, watts, percent, joules, hertz, GT/s, bytes or bytes a second.
    pub value: f64,
}

/// One reading of the file.
pub struct MetricsTable<'a> {
    bytes: &'a [u8],
    format: u8,
    content: u8,
    locations: Vec<FieldLocation>,
}

impl<'a> MetricsTable<'a> {
    /// Finds the fields in the bytes of the `file`.
    pub fn parse(file: &'a [u8]) -> Result<Self, TableError> {
        let &[size_low, size_high, format, content] =
            file.first_chunk().ok_or(TableError::CutShort)?;
        let size = u16::from_le_bytes([size_low, size_high]);
        let mut table = Self {
            bytes: file.get(..size.into()).unwrap_or_default(),
            format,
            content,
            locations: Vec::new(),
        };
        table.locations = if (format, content) == SELF_DESCRIBING {
            table.listed_fields().ok_or(TableError::CutShort)?
        } else {
            let fields = layouts::fixed_fields(format, content);
            fields.ok_or(TableError::UnknownRevision { format, content })?
        };
        if let Some(layout) = PartitionLayout::of(format, content) {
            let count = table.number(layout.count_offset, 2).unwrap_or(1);
            for partition in 0..count.clamp(1, MAX_PARTITIONS) as usize {
                table.locations.extend(layout.fields(partition));
            }
        }
        let end = |location: &FieldLocation| location.offset + location.bytes * location.count;
        if table
            .locations
            .iter()
            .any(|location| end(location) > table.bytes.len())
        {
            return Err(TableError::CutShort);
        }
        Ok(table)
    }

    /// The number at `offset`, unless the table ends first or it is all ones, which means "not
    /// available".
    fn number(&self, offset: usize, bytes: usize) -> Option<u64> {
        let field = self.bytes.get(offset..offset + bytes)?;
        if field.iter().all(|byte| *byte == 0xff) {
            return None;
        }
        Some(
            field
                .iter()
                .rfold(0, |high, byte| high << 8 | u64::from(*byte)),
        )
    }

    /// Walks the attributes of a self-describing table. Their number follows the header, and each
    /// is a descriptor of eight bytes and then its values.
    fn listed_fields(&self) -> Option<Vec<FieldLocation>> {
        let mut locations = Vec::new();
        let mut offset = 8;
        for _ in 0..self.number(4, 4)? {
            // From its lowest bit: the count of values (10 bits), the id (10), and their type (4).
            let descriptor = self.number(offset, 8)?;
            offset += 8;
            let count = descriptor as usize & 1023;
            let id = descriptor >> 10 & 1023;
            // The types are u8, i8, u16, i16, u32, i32, u64 and i64.
            let bytes = *[1, 1, 2, 2, 4, 4, 8, 8].get(descriptor as usize >> 20 & 15)?;
            if let Some(field) = layouts::field_of_attribute(id) {
                locations.push(FieldLocation {
                    field,
                    partition: None,
                    offset,
                    bytes,
                    count,
                });
            }
            offset += bytes * count;
        }
        Some(locations)
    }

    /// Whether the driver states in which units this revision has its loads and its power.
    pub fn has_known_units(&self) -> bool {
        !matches!((self.format, self.content), (2, 0..=3))
    }

    /// Converts a field's number to the unit of a [`FieldValue`].
    fn convert(&self, field: Field, raw: f64) -> f64 {
        match (field, self.format) {
            // Hundredths of a degree, and of a percent.
            (Field::EdgeTemperature, 2..) | (Field::GfxBusy | Field::MmBusy, 2) => raw / 100.0,
            // Milliwatts.
            (Field::Power, 2..) => raw / 1e3,
            // Units of 2^-16 joules.
            (Field::Energy, _) => raw / 65536.0,
            // Tenths of a GT/s.
            (Field::PcieSpeed, _) => raw / 10.0,
            // Megahertz.
            (Field::GfxClock, _) => raw * 1e6,
            // Megabits a second, as AMD's tools have it, though the kernel's header says GB/s.
            (Field::PcieRate, _) => raw * 1e6 / 8.0,
            // The firmware adds that rate up each millisecond, which makes kilobits.
            (Field::PcieTotal, _) => raw * 1e3 / 8.0,
            // Kilobytes.
            (Field::XgmiRead | Field::XgmiWritten, _) => raw * 1e3,
            _ => raw,
        }
    }

    /// The available numbers of `field`.
    pub fn values(&self, field: Field) -> Vec<FieldValue> {
        let mut values = Vec::new();
        for location in self
            .locations
            .iter()
            .filter(|location| location.field == field)
        {
            for index in 0..location.count {
                if let Some(raw) =
                    self.number(location.offset + index * location.bytes, location.bytes)
                {
                    values.push(FieldValue {
                        partition: location.partition,
                        index,
                        value: self.convert(field, raw as f64),
                    });
                }
            }
        }
        values
    }

    /// The highest available number of `field`.
    pub fn highest(&self, field: Field) -> Option<f64> {
        let numbers = self.values(field).into_iter().map(|number| number.value);
        numbers.reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table of `size` bytes in which only the two-byte `numbers` at these offsets are available.
    fn file(format: u8, content: u8, size: u16, numbers: &[(usize, u16)]) -> Vec<u8> {
        let mut file = vec![0xff; size.into()];
        file[..2].copy_from_slice(&size.to_le_bytes());
        file[2..4].copy_from_slice(&[format, content]);
        for (offset, number) in numbers {
            file[*offset..][..2].copy_from_slice(&number.to_le_bytes());
        }
        file
    }

    #[test]
    fn numbers_that_are_all_ones_are_not_available() {
        // The clocks of the first and the third die, in megahertz.
        let file = file(1, 5, 360, &[(312, 1200), (316, 2100)]);
        let table = MetricsTable::parse(&file).unwrap();
        let clocks = table.values(Field::GfxClock);
        let clocks = Vec::from_iter(clocks.iter().map(|clock| (clock.index, clock.value)));
        assert_eq!(clocks, [(0, 1.2e9), (2, 2.1e9)]);
        assert_eq!(table.highest(Field::GfxClock), Some(2.1e9));
        assert_eq!(table.highest(Field::Power), None);
    }

    #[test]
    fn an_integrated_gpu_has_finer_units() {
        let file = file(2, 4, 168, &[(4, 4550), (28, 1250), (40, 15_000)]);
        let table = MetricsTable::parse(&file).unwrap();
        let fields = [Field::EdgeTemperature, Field::GfxBusy, Field::Power];
        assert_eq!(
            fields.map(|field| table.highest(field).unwrap()),
            [45.5, 12.5, 15.0]
        );
    }

    #[test]
    fn only_the_partitions_that_the_card_has_are_read() {
        // In 1.6 the partitions start at 312 and have 168 bytes, with video engines from 96 on.
        let vcn = |partition: usize, engine: usize| 312 + 168 * partition + 96 + 2 * engine;
        let file = file(1, 6, 1664, &[(306, 2), (vcn(1, 3), 40), (vcn(2, 0), 99)]);
        let values = MetricsTable::parse(&file).unwrap().values(Field::VcnBusy);
        let found = Vec::from_iter(
            values
                .iter()
                .map(|vcn| (vcn.partition, vcn.index, vcn.value)),
        );
        assert_eq!(found, [(Some(1), 3, 40.0)]);
    }

    #[test]
    fn a_self_describing_table_skips_unknown_attributes() {
        let descriptor =
            |id: u64, kind: u64, count: u64| (kind << 20 | id << 10 | count).to_le_bytes();
        let file = [
            &[38, 0, 1, 9, 2, 0, 0, 0][..],
            &descriptor(900, 4, 3),
            &[7; 12],
            &descriptor(3, 2, 1),
            &550u16.to_le_bytes(),
        ]
        .concat();
        let table = MetricsTable::parse(&file).unwrap();
        assert_eq!(table.highest(Field::Power), Some(550.0));
    }

    #[test]
    fn a_short_or_unknown_table_is_refused() {
        let error = |file: &[u8]| MetricsTable::parse(file).err().unwrap().to_string();
        assert_eq!(error(&[1, 2]), "is cut short");
        assert_eq!(error(&file(1, 5, 100, &[])), "is cut short");
        assert_eq!(error(&file(1, 5, 360, &[])[..359]), "is cut short");
        assert_eq!(error(&file(1, 9, 8, &[(4, 1), (6, 0)])), "is cut short");
        assert_eq!(error(&file(4, 1, 360, &[])), "has the unknown revision 4.1");
    }
}
