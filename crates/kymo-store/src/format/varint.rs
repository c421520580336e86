//! Encodes and decodes unsigned numbers in LEB128, which takes one byte for every seven bits. Most
//! of the run format consists of such numbers.

/// Appends `value`.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes `value` at `start`, and returns where it ends. The caller leaves room.
#[inline(always)]
pub(crate) fn put_at<const ROOM: usize>(
    out: &mut [u8; ROOM],
    mut start: usize,
    mut value: u64,
) -> usize {
    while value >= 0x80 {
        out[start % ROOM] = value as u8 | 0x80;
        (start, value) = (start + 1, value >> 7);
    }
    out[start % ROOM] = value as u8;
    start + 1
}

/// Removes one number from the start of `bytes`.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut byte = *bytes.split_off_first()?;
    let (mut value, mut shift) = (u64::from(byte), 0);
    while byte >= 0x80 {
        byte = *bytes.split_off_first()?;
        shift += 7;
        // Subtracting one clears the bit that announced this byte.
        value = value.wrapping_add(u64::from(byte).wrapping_sub(1).checked_shl(shift)?);
    }
    Some(value)
}

#[inline(always)]
pub(crate) fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes)?.try_into().ok()
}

/// An id that may be absent, as a number.
pub(crate) fn optional(id: Option<impl Into<u64>>) -> u64 {
    id.map_or(0, |id| id.into() + 1)
}

/// Takes an id that [`optional`] has encoded. The outer `None` means that the bytes make no sense.
pub(crate) fn take_optional(bytes: &mut &[u8]) -> Option<Option<u32>> {
    Some(take_u32(bytes)?.checked_sub(1))
}

/// Encodes `value` as a change from `last`, which takes few bytes if the two are close.
pub(crate) fn change(last: u64, value: u64) -> u64 {
    zigzag(value.wrapping_sub(last))
}

/// Takes a [`change`] from `last`, and returns the new value.
pub(crate) fn take_changed(bytes: &mut &[u8], last: u64) -> Option<u64> {
    Some(last.wrapping_add(unzigzag(take(bytes)?)))
}

/// Maps a wrapping difference to a number that is small when the difference is near zero.
fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference as i64 >> 63) as u64
}

fn unzigzag(value: u64) -> u64 {
    value >> 1 ^ (value & 1).wrapping_neg()
}
