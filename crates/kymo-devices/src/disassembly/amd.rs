//! Describes sampled instructions of AMD's GPUs. ROCm's `llvm-objdump` gives both their text and
//! their source lines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_gpu::SampledCode;
use kymo_store::{Gap, Instruction, PartWriter};
use rustc_hash::FxHashMap;

use super::copies::CodeCopies;
use super::tool;
use crate::vendor_libraries::rocm_roots;

const TOOL: &str = "llvm-objdump";
const MAX_INSTRUCTION_BYTES: u64 = 32;
/// Where sampled addresses lie further apart, starting the tool again is faster than reading on.
const MAX_SKIPPED_BYTES: u64 = 256 << 10;

/// What the disassembler says about one instruction.
#[derive(Clone, Debug, Default, PartialEq)]
struct ListedInstruction {
    function: String,
    text: String,
    /// The file and the line, as `file:line`.
    source: String,
}

/// The sampled instructions of one binary, by their address in its file.
type Listing = BTreeMap<u64, ListedInstruction>;

/// Tells binaries apart by their contents, as each device and each process loads the same ones.
#[derive(PartialEq, Eq, Hash)]
struct BinaryKey {
    checksum: u32,
    bytes: usize,
}

/// The path of ROCm's `llvm-objdump`, or else of the one on the `PATH`.
pub fn find_objdump() -> Option<PathBuf> {
    let mut paths = Vec::new();
    for root in rocm_roots() {
        paths.extend(["llvm/bin", "lib/llvm/bin"].map(|folder| root.join(folder).join(TOOL)));
    }
    paths.push(kymo_linux::programs::locate(TOOL.as_ref()));
    paths
        .into_iter()
        .find(|path| path.is_absolute() && path.is_file())
}

/// Updates the instructions of all `code_objects` in `part`, and stores a gap for what is lacking.
pub(super) fn store(code_objects: &[(&SampledCode, &CodeCopies)], part: &mut PartWriter) {
    if code_objects.is_empty() {
        return;
    }
    let Some(objdump) = find_objdump() else {
        part.add_gap(Gap::new("disassembler_missing", format!(
            "PC samples have no disassembly or source lines: {TOOL} was not found. Set ROCM_PATH \
             to ROCm's folder"
        )));
        return;
    };
    let mut listings = FxHashMap::default();
    let mut failures = Vec::new();
    for (code, copies) in code_objects {
        if let Err(error) = describe(code, copies, &objdump, &mut listings, part) {
            failures.push((&code.object.uri, error));
        }
    }
    if let Some((uri, error)) = failures.first() {
        part.add_gap(Gap::counted(
            "disassembler_failed",
            failures.len() as u64,
            format!(
                "The PC samples of {} code object(s) have no disassembly, such as {uri}: {error}. \
             Check that {} knows this GPU",
                failures.len(),
                objdump.display()
            ),
        ));
    }
}

/// Updates the instructions of one code object.
fn describe(
    code: &SampledCode,
    copies: &CodeCopies,
    objdump: &Path,
    listings: &mut FxHashMap<BinaryKey, Listing>,
    part: &mut PartWriter,
) -> io::Result<()> {
    let object = &code.object;
    let binary = match object.uri.strip_prefix("file://") {
        Some(location) => read_file_slice(location)?,
        None => copies.read(code.id)?,
    };
    let key = BinaryKey {
        checksum: crc32fast::hash(&binary),
        bytes: binary.len(),
    };
    let listing = listings.entry(key).or_default();

    // An offset is counted from the load address, which lies `load_delta` above the file's own.
    let file_base = object.load_base.wrapping_sub(object.load_delta as u64);
    let address_of = |instruction: &Instruction| file_base.wrapping_add(instruction.offset);
    let addresses = code
        .instructions
        .iter()
        .map(|(_, sampled)| address_of(sampled));
    let unlisted = Vec::from_iter(addresses.filter(|address| !listing.contains_key(address)));

    let file = tool::input_file(&binary)?;
    for near in unlisted.chunk_by(|first, next| next.wrapping_sub(*first) < MAX_SKIPPED_BYTES) {
        let stop = near[near.len() - 1].saturating_add(MAX_INSTRUCTION_BYTES);
        let mut found = parse_listing(&run_objdump(objdump, file.path(), near[0], stop)?);
        found.retain(|address, _| near.binary_search(address).is_ok());
        listing.append(&mut found);
    }

    for (id, sampled) in &code.instructions {
        let Some(listed) = listing.get(&address_of(sampled)).cloned() else {
            continue;
        };
        let mut described = Instruction {
            text: listed.text,
            source: listed.source,
            ..sampled.clone()
        };
        if !listed.function.is_empty() {
            described.function = listed.function;
        }
        part.update_instruction(*id, described);
    }
    Ok(())
}

/// Reads `PATH#offset=N&size=N`, by which ROCm names a code object that lies inside a program.
fn read_file_slice(location: &str) -> io::Result<Vec<u8>> {
    let (path, parameters) = location.split_once(['#', '?']).unwrap_or((location, ""));
    let path = OsString::from_vec(percent_encoding::percent_decode_str(path).collect());
    let file = File::open(path)?;
    let offset = numeric_parameter(parameters, "offset=").unwrap_or(0);
    let available = file.metadata()?.len().saturating_sub(offset);
    let size = numeric_parameter(parameters, "size=").unwrap_or(available);
    let mut bytes = vec![0; size.min(available) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The decimal or hexadecimal number after `prefix`, among `parameters` that `&` separates.
fn numeric_parameter(parameters: &str, prefix: &str) -> Option<u64> {
    let digits = parameters
        .split('&')
        .find_map(|one| one.strip_prefix(prefix))?;
    match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => digits.parse().ok(),
    }
}

/// Disassembles the addresses from `start` up to `stop`, with their source lines.
fn run_objdump(objdump: &Path, binary: &Path, start: u64, stop: u64) -> io::Result<String> {
    let mut command = Command::new(objdump);
    command
        .args(["-d", "-l"])
        .arg(format!("--start-address={start}"))
        .arg(format!("--stop-address={stop}"))
        .arg(binary);
    let mut output = Vec::new();
    tool::output(&mut command, tool::TIMEOUT)?.read_to_end(&mut output)?;
    Ok(String::from_utf8_lossy(&output).into())
}

/// Reads the tool's output. A line `ADDRESS <symbol>:` starts a function, `; file:line` holds for
/// the instructions after it, and each of those is a tab and `TEXT // ADDRESS: BYTES`.
fn parse_listing(output: &str) -> Listing {
    let mut listing = Listing::new();
    let mut function = String::new();
    let mut source = "";
    for line in output.lines() {
        // A comment that ends in a colon names a function, and no line.
        if let Some(comment) = line.strip_prefix("; ")
            && !comment.ends_with(':')
        {
            source = comment;
        } else if let Some(label) = line.strip_suffix(">:")
            && let Some((_, symbol)) = label.split_once(" <")
        {
            function = kymo_symbols::demangle(symbol);
            source = "";
        } else if let Some(code) = line.strip_prefix('\t')
            && let Some((text, comment)) = code.split_once("// ")
            && let Some((address, _)) = comment.split_once(':')
            && let Ok(address) = u64::from_str_radix(address, 16)
        {
            let instruction = ListedInstruction {
                function: function.clone(),
                text: text.trim().into(),
                source: source.into(),
            };
            listing.insert(address, instruction);
        }
    }
    listing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_line_holds_until_the_next_one_or_the_next_function() {
        let listing = parse_listing(
            "0000000000001900 <_Z5scalePf>:\n\
             ; _Z5scalePf():\n\
             ; /src/a.hip:7\n\
             \ts_load_dword s3, s[0:1], 0x14   // 000000001900: C00200C0 00000014\n\
             \ts_endpgm                        // 000000001908: BF810000\n\
             0000000000001a00 <plain>:\n\
             \ts_nop 0                         // 000000001A00: BF800000\n",
        );
        let described = |address| {
            let listed: &ListedInstruction = &listing[&address];
            [&*listed.function, &*listed.text, &*listed.source]
        };
        assert_eq!(listing.len(), 3);
        assert_eq!(
            described(0x1908),
            ["scale(float*)", "s_endpgm", "/src/a.hip:7"]
        );
        assert_eq!(described(0x1a00), ["plain", "s_nop 0", ""]);
    }

    #[test]
    fn a_uri_names_a_slice_of_a_file_and_is_cut_to_its_length() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("my app"), "0123456789abcdefghij").unwrap();
        let read = |rest| read_file_slice(&format!("{}/my%20app{rest}", folder.path().display()));
        assert_eq!(read("#offset=0x10&size=2").unwrap(), b"gh");
        assert_eq!(read("?size=99999999999&offset=18").unwrap(), b"ij");
        assert_eq!(read("").unwrap().len(), 20);
    }
}
