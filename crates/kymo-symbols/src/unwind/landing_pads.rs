//! Reads the call-site table of `.gcc_except_table`, which C++, Rust and C cleanups share.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

use crate::Binary;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The landing pads in the table at address `table`, for code that starts at `code`.
pub fn read(binary: &Binary, table: u64, code: u64) -> Option<Vec<u64>> {
    let mut bytes = Bytes::new(binary.bytes_from(table), LittleEndian);
    let encoding = DwEhPe(bytes.read_u8().ok()?);
    let base = match encoding {
        gimli::DW_EH_PE_omit => code,
        _ if encoding.application() == gimli::DW_EH_PE_pcrel => {
            (table + 1).wrapping_add(number(&mut bytes, encoding)?)
        }
        _ => number(&mut bytes, encoding)?,
    };
    let has_types = DwEhPe(bytes.read_u8().ok()?) != gimli::DW_EH_PE_omit;
    if has_types {
        bytes.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(bytes.read_u8().ok()?);
    let length = bytes.read_uleb128().ok()?;
    let mut sites = bytes.split(length as usize).ok()?;

    let mut pads = Vec::new();
    while !sites.is_empty() {
        let [_start, _length, pad] = [(); 3].map(|()| number(&mut sites, encoding));
        let _action = sites.read_uleb128().ok()?;
        pads.extend(
            Some(pad?)
                .filter(|pad| *pad != 0)
                .map(|pad| base.wrapping_add(pad)),
        );
    }
    Some(pads)
}

fn number(bytes: &mut Bytes, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => bytes.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => bytes.read_i32().ok().map(|it| it as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            bytes.read_u64().ok()
        }
        _ => None,
    }
}
