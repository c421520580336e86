//! Finds a function's landing pads: the addresses at which it resumes when an exception arrives.
//!
//! They are listed in the function's table in `.gcc_except_table`, whose format C++, Rust and C's
//! cleanups share. After a header, the table has a row for each range of calls that may throw.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Reads the landing pads from `table`, which lies at `table_address`, and belongs to the code that
/// starts at `code_start`. Returns `None` if the table is damaged or has an unknown encoding.
pub fn read(table: &[u8], table_address: u64, code_start: u64) -> Option<Vec<u64>> {
    let mut bytes = Bytes::new(table, LittleEndian);
    let base_encoding = read_encoding(&mut bytes)?;
    let base = if base_encoding == gimli::DW_EH_PE_omit {
        code_start
    } else if base_encoding.application() == gimli::DW_EH_PE_pcrel {
        // The number counts from its own address, which follows the byte of its encoding.
        (table_address + 1).wrapping_add(read_number(&mut bytes, base_encoding)?)
    } else {
        read_number(&mut bytes, base_encoding)?
    };
    if read_encoding(&mut bytes)? != gimli::DW_EH_PE_omit {
        let _type_table_offset = bytes.read_uleb128().ok()?;
    }
    let row_encoding = read_encoding(&mut bytes)?;
    let length = bytes.read_uleb128().ok()?;
    let mut rows = bytes.split(length as usize).ok()?;

    let mut pads = Vec::new();
    while !rows.is_empty() {
        let _calls_start = read_number(&mut rows, row_encoding)?;
        let _calls_length = read_number(&mut rows, row_encoding)?;
        let pad = read_number(&mut rows, row_encoding)?;
        let _action = rows.read_uleb128().ok()?;
        // Zero means that an exception passes through these calls.
        if pad != 0 {
            pads.push(base.wrapping_add(pad));
        }
    }
    Some(pads)
}

fn read_encoding(bytes: &mut Bytes) -> Option<DwEhPe> {
    bytes.read_u8().ok().map(DwEhPe)
}

fn read_number(bytes: &mut Bytes, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => bytes.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => bytes.read_i32().ok().map(|number| number as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            bytes.read_u64().ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::read;

    #[test]
    fn pads_count_from_the_function_and_rows_without_one_are_skipped() {
        let table = [
            0xff, 0x9b, 20, 0x01, 9, // no base; a type table; 9 bytes of LEB128 rows
            0, 5, 0, 0, // no pad
            5, 5, 0x80, 0x01, 1, // a pad at 128
        ];
        assert_eq!(read(&table, 0x3000, 0x1000), Some(vec![0x1080]));
    }

    #[test]
    fn a_table_may_give_its_own_base_relative_to_itself() {
        let table = [
            0x1b, 0xff, 0xef, 0xff, 0xff, // the base is 0x1001 before this number
            0xff, 0x01, 4, // no type table; 4 bytes of LEB128 rows
            0, 5, 7, 0, // a pad at 7
        ];
        assert_eq!(read(&table, 0x3000, 0x1000), Some(vec![0x2007]));
    }

    #[test]
    fn a_row_that_is_cut_short_makes_the_table_unreadable() {
        assert_eq!(read(&[0xff, 0xff, 0x01, 3, 0, 5, 7], 0x3000, 0x1000), None);
    }
}
