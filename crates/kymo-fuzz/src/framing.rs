//! Inputs leave out the checksums and the times that a mutation could never get right.

use std::fs;
use std::path::Path;

use kymo_abi::record::{RECORD_BYTES, RecordKind, RingRecord};

const FILE_HEADER: &[u8] = b"KYMO\x01\0\0\0";
const CHUNK_HEADER_BYTES: usize = 36;

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

/// The chunks of a part's two files, one after the other.
pub fn pack_run(part: &Path) -> Vec<u8> {
    let chunks = |name| {
        fs::read(part.join(name))
            .expect("it is a part")
            .split_off(FILE_HEADER.len())
    };
    [chunks("catalog"), chunks("events-000000")].concat()
}

/// Each chunk gets the right checksums, and goes into the file for its kind.
pub fn unpack_run(mut input: &[u8], part: &Path) {
    let mut files = [FILE_HEADER.to_vec(), FILE_HEADER.to_vec()];
    while let Some(header) = input.split_off(..CHUNK_HEADER_BYTES) {
        let payload;
        (payload, input) = input.split_at(input.len().min(word(header, 2) as usize));
        let sums = [payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes);
        let head = [&header[..8], sums.as_flattened(), &header[16..32]].concat();
        let chunk = [&head, &crc32fast::hash(&head).to_le_bytes()[..], payload].concat();
        files[usize::from(word(header, 0) != 0)].extend(chunk);
    }
    fs::create_dir(part).expect("there is room");
    for (name, bytes) in ["catalog", "events-000000"].into_iter().zip(files) {
        fs::write(part.join(name), bytes).expect("there is room");
    }
}

/// A record's site and value. For a message, the value is the length of `payload`.
pub fn ring_item(kind: RecordKind, id: u32, value: u32, payload: &[u8]) -> Vec<u8> {
    [&kind.site(id).to_le_bytes(), &value.to_le_bytes(), payload].concat()
}

/// Those of [`ring_item`]s, a tick apart.
pub fn records(mut input: &[u8], ticks: u64) -> Vec<RingRecord> {
    let mut records = Vec::new();
    while let Some(head) = input.split_off(..8) {
        let record = RingRecord::new(
            word(head, 0),
            word(head, 1).into(),
            ticks + records.len() as u64,
        );
        records.push(record);
        if record.kind() == RecordKind::Message {
            let payload;
            (payload, input) = input.split_at(input.len().min(record.value() as usize));
            records.extend(payload.chunks(RECORD_BYTES).map(|piece| {
                let mut words = [[0; 8]; 2];
                words.as_flattened_mut()[..piece.len()].copy_from_slice(piece);
                RingRecord(words.map(u64::from_le_bytes))
            }));
        }
    }
    records
}
