//! Where each revision of amdgpu's `gpu_metrics` table has its fields.
//!
//! The table is a C struct of the driver's, `gpu_metrics_vFORMAT_CONTENT`. Format 1 is for discrete
//! GPUs, and formats 2 and 3 for those in a CPU. Revision 1.9 has no fixed layout, and names its
//! fields by ids.

use Field::*;

/// A quantity that the table may hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    EdgeTemperature,
    HotspotTemperature,
    MemoryTemperature,
    Power,
    GfxBusy,
    UmcBusy,
    /// The load of all multimedia engines together.
    MmBusy,
    /// The load of each video engine.
    VcnBusy,
    /// The load of each JPEG engine.
    JpegBusy,
    Energy,
    /// The clock of each die.
    GfxClock,
    PcieWidth,
    PcieSpeed,
    XgmiWidth,
    XgmiSpeed,
    /// The running sum of the traffic over PCIe.
    PcieTotal,
    PcieRate,
    /// The running sum of what was read over each link.
    XgmiRead,
    /// The running sum of what was written over each link.
    XgmiWritten,
}

/// Where a table has one field, which is an array of `count` little-endian numbers.
pub struct FieldLocation {
    pub field: Field,
    /// The partition of the card that the field describes, if each has its own.
    pub partition: Option<usize>,
    pub offset: usize,
    /// The size of each number.
    pub bytes: usize,
    pub count: usize,
}

/// One field in `N` layouts. Offset zero, where the header is, means that a layout lacks it.
struct Row<const N: usize> {
    field: Field,
    bytes: usize,
    count: usize,
    offsets: [usize; N],
}

const fn row<const N: usize>(
    field: Field,
    bytes: usize,
    count: usize,
    offsets: [usize; N],
) -> Row<N> {
    Row {
        field,
        bytes,
        count,
        offsets,
    }
}

/// The columns are the revisions 1.0; 1.1 to 1.3; 1.4; 1.5; 1.6; and 1.7 and 1.8.
const DISCRETE: [Row<6>; 22] = [
    row(EdgeTemperature, 2, 1, [16, 4, 0, 0, 0, 0]),
    row(HotspotTemperature, 2, 1, [18, 6, 4, 4, 4, 4]),
    row(MemoryTemperature, 2, 1, [20, 8, 6, 6, 6, 6]),
    row(Power, 2, 1, [34, 22, 10, 10, 10, 10]),
    row(GfxBusy, 2, 1, [28, 16, 12, 12, 12, 12]),
    row(UmcBusy, 2, 1, [30, 18, 14, 14, 14, 14]),
    row(MmBusy, 2, 1, [32, 20, 0, 0, 0, 0]),
    row(VcnBusy, 2, 4, [0, 0, 16, 16, 0, 0]),
    row(JpegBusy, 2, 32, [0, 0, 0, 24, 0, 0]),
    // Revisions before 1.4 have the energy too, but do not state its unit.
    row(Energy, 8, 1, [0, 0, 24, 88, 16, 24]),
    row(GfxClock, 2, 1, [54, 54, 0, 0, 0, 0]),
    row(GfxClock, 2, 8, [0, 0, 240, 312, 264, 296]),
    row(PcieWidth, 1, 1, [74, 0, 0, 0, 0, 0]),
    row(PcieSpeed, 1, 1, [75, 0, 0, 0, 0, 0]),
    row(PcieWidth, 2, 1, [0, 74, 48, 112, 60, 68]),
    row(PcieSpeed, 2, 1, [0, 76, 50, 114, 62, 70]),
    row(XgmiWidth, 2, 1, [0, 0, 52, 116, 64, 72]),
    row(XgmiSpeed, 2, 1, [0, 0, 54, 118, 66, 74]),
    row(PcieTotal, 8, 1, [0, 0, 64, 128, 80, 88]),
    row(PcieRate, 8, 1, [0, 0, 72, 136, 88, 96]),
    row(XgmiRead, 8, 8, [0, 0, 104, 176, 128, 136]),
    row(XgmiWritten, 8, 8, [0, 0, 168, 240, 192, 200]),
];
/// The columns are the revisions 2.0; 2.1 to 2.4; and 3.0.
const INTEGRATED: [Row<3>; 6] = [
    row(EdgeTemperature, 2, 1, [16, 4, 4]),
    row(GfxBusy, 2, 1, [40, 28, 42]),
    row(MmBusy, 2, 1, [42, 30, 44]),
    row(Power, 2, 1, [44, 40, 0]),
    row(Power, 4, 1, [0, 0, 112]),
    row(GfxClock, 2, 1, [80, 76, 174]),
];

/// The fields that a revision has at fixed offsets, or `None` if it has no known fixed layout.
pub fn fixed_fields(format: u8, content: u8) -> Option<Vec<FieldLocation>> {
    Some(match (format, content) {
        (1, 0) => column(&DISCRETE, 0),
        (1, 1..=3) => column(&DISCRETE, 1),
        (1, 4) => column(&DISCRETE, 2),
        (1, 5) => column(&DISCRETE, 3),
        (1, 6) => column(&DISCRETE, 4),
        (1, 7 | 8) => column(&DISCRETE, 5),
        (2, 0) => column(&INTEGRATED, 0),
        (2, 1..=4) => column(&INTEGRATED, 1),
        (3, 0) => column(&INTEGRATED, 2),
        _ => return None,
    })
}

fn column<const N: usize>(rows: &[Row<N>], column: usize) -> Vec<FieldLocation> {
    let present = rows.iter().filter(|row| row.offsets[column] != 0);
    let locations = present.map(|row| FieldLocation {
        field: row.field,
        partition: None,
        offset: row.offsets[column],
        bytes: row.bytes,
        count: row.count,
    });
    locations.collect()
}

/// The array of statistics for each partition, which revisions 1.6 to 1.8 have.
pub struct PartitionLayout {
    /// The offset of the number of partitions, which has two bytes.
    pub count_offset: usize,
    /// The size of one partition's statistics.
    stride: usize,
    jpeg_engines: usize,
}

impl PartitionLayout {
    /// The layout in a revision, if that has partitions.
    pub fn of(format: u8, content: u8) -> Option<Self> {
        let layout = |count_offset, stride, jpeg_engines| Self {
            count_offset,
            stride,
            jpeg_engines,
        };
        match (format, content) {
            (1, 6) => Some(layout(306, 168, 32)),
            (1, 7) => Some(layout(338, 232, 32)),
            (1, 8) => Some(layout(338, 440, 40)),
            _ => None,
        }
    }

    /// The fields of one partition.
    pub fn fields(&self, partition: usize) -> [FieldLocation; 2] {
        /// The array starts at the next multiple of eight after the count.
        const ARRAY_AFTER_COUNT: usize = 6;
        /// Each partition starts with the load of its eight dies, in four bytes each.
        const JPEG_IN_PARTITION: usize = 32;
        const VCN_ENGINES: usize = 4;
        let start = self.count_offset + ARRAY_AFTER_COUNT + partition * self.stride;
        let jpeg_offset = start + JPEG_IN_PARTITION;
        let location = |field, offset, count| FieldLocation {
            field,
            partition: Some(partition),
            offset,
            bytes: 2,
            count,
        };
        [
            location(JpegBusy, jpeg_offset, self.jpeg_engines),
            location(VcnBusy, jpeg_offset + 2 * self.jpeg_engines, VCN_ENGINES),
        ]
    }
}

/// The field that an attribute of revision 1.9 holds, by the attribute's id.
pub fn field_of_attribute(id: u64) -> Option<Field> {
    Some(match id {
        0 => HotspotTemperature,
        1 => MemoryTemperature,
        3 => Power,
        4 => GfxBusy,
        5 => UmcBusy,
        7 => Energy,
        16 => PcieWidth,
        17 => PcieSpeed,
        18 => XgmiWidth,
        19 => XgmiSpeed,
        22 => PcieTotal,
        23 => PcieRate,
        29 => XgmiRead,
        30 => XgmiWritten,
        33 => GfxClock,
        41 => JpegBusy,
        42 => VcnBusy,
        _ => return None,
    })
}
