//! Decodes Go's pc-value tables, which give a number to each instruction of a function.
//!
//! The number may be a line, a file, the size of the frame, or an inlined call. A table is a list
//! of pairs of varints: the change of the value, which starts at -1, and the bytes of code for
//! which the new value holds. A change of zero ends the list, except in the first pair.

/// The value that `table` has at `offset` bytes into its function. Negative values mean "none".
pub fn value_at(mut table: &[u8], offset: u64) -> Option<u32> {
    let mut value = -1i32;
    let mut end = 0u64;
    let mut is_first = true;
    loop {
        let change = take_varint(&mut table)?;
        if change == 0 && !is_first {
            return None;
        }
        is_first = false;
        value = value.wrapping_add(from_zigzag(change));
        end = end.checked_add(take_varint(&mut table)?.into())?;
        if offset < end {
            return u32::try_from(value).ok();
        }
    }
}

/// Decodes a signed number whose lowest bit is its sign: 0, 1, 2, 3 stand for 0, -1, 1, -2.
fn from_zigzag(number: u32) -> i32 {
    (number >> 1) as i32 ^ -((number & 1) as i32)
}

/// Takes a number that is written seven bits to a byte, lowest first. The top bit says "more".
fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut number = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::value_at;

    #[test]
    fn each_stretch_of_code_has_its_value() {
        // 0 for 4 bytes, 200 for 300 bytes, 8 for 1 byte, -1 for 2 bytes.
        let table = [2, 4, 0x90, 0x03, 0xac, 0x02, 0xff, 0x02, 1, 17, 2, 0];
        let values = [0, 3, 4, 303, 304, 305, 307].map(|offset| value_at(&table, offset));
        assert_eq!(
            values,
            [Some(0), Some(0), Some(200), Some(200), Some(8), None, None]
        );
    }

    #[test]
    fn only_the_first_change_may_be_zero() {
        assert_eq!(value_at(&[0, 5, 4, 1, 0, 9, 2, 9], 5), Some(1));
        assert_eq!(value_at(&[0, 5, 4, 1, 0, 9, 2, 9], 6), None);
    }

    #[test]
    fn a_damaged_table_has_no_values() {
        assert_eq!(value_at(&[2], 0), None);
        assert_eq!(value_at(&[0xff; 12], 0), None);
    }
}
