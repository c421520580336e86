//! AMD's instructions get both from llvm-objdump.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_gpu::SampledCode;
use kymo_store::{Instruction, PartWriter};
use rustc_hash::FxHashMap;

use super::{Copies, read_at, tool};

const TOOL: &str = "llvm-objdump";
const LONGEST_INSTRUCTION: u64 = 32;
/// Across more than this, starting the tool again is faster than reading on.
const LONGEST_STRIDE: u64 = 256 << 10;

/// By address in the file. Only the texts of each are set.
type Listing = BTreeMap<u64, Instruction>;

pub(super) fn store(all: &[(&SampledCode, &Copies)], part: &mut PartWriter) {
    if all.is_empty() {
        return;
    }
    let Some(tool) = find_tool() else {
        return part.gap(format!("PC samples have no disassembly or source lines: {TOOL} was not found. Set ROCM_PATH to ROCm's folder"));
    };
    // Each device and each process loads the same binaries.
    let mut listings = FxHashMap::default();
    let failures = Vec::from_iter(all.iter().filter_map(|(code, copies)| {
        Some((
            &code.object.uri,
            describe(code, copies, &tool, &mut listings, part).err()?,
        ))
    }));
    if let Some((uri, error)) = failures.first() {
        let (count, tool) = (failures.len(), tool.display());
        part.gap(format!("The PC samples of {count} code object(s) have no disassembly, such as {uri}: {error}. Check that {tool} knows this GPU"));
    }
}

pub fn find_tool() -> Option<PathBuf> {
    let roots = std::env::var_os("ROCM_PATH")
        .map(PathBuf::from)
        .into_iter()
        .chain(["/opt/rocm".into()]);
    let own =
        roots.flat_map(|root| ["llvm/bin", "lib/llvm/bin"].map(|it| root.join(it).join(TOOL)));
    own.chain([kymo_linux::programs::locate(TOOL.as_ref())])
        .find(|it| it.is_absolute() && it.is_file())
}

fn describe(
    code: &SampledCode,
    copies: &Copies,
    tool: &Path,
    listings: &mut FxHashMap<(u32, usize), Listing>,
    part: &mut PartWriter,
) -> io::Result<()> {
    let binary = code
        .object
        .uri
        .strip_prefix("file://")
        .map_or_else(|| copies.read(code.id), read_slice)?;
    let listing = listings
        .entry((crc32fast::hash(&binary), binary.len()))
        .or_default();
    let address = |it: &Instruction| {
        code.object
            .load_base
            .wrapping_add(it.offset)
            .wrapping_sub(code.object.load_delta as u64)
    };
    let missing = Vec::from_iter(
        code.instructions
            .iter()
            .map(|(_, it)| address(it))
            .filter(|it| !listing.contains_key(it)),
    );
    let mut file = tempfile::NamedTempFile::with_prefix("kymo-code-")?;
    file.write_all(&binary)?;
    for near in missing.chunk_by(|a, b| b.wrapping_sub(*a) < LONGEST_STRIDE) {
        let text = list(
            tool,
            file.path(),
            near[0],
            near[near.len() - 1].saturating_add(LONGEST_INSTRUCTION),
        )?;
        listing.extend(parse(&text).filter(|(address, _)| near.binary_search(address).is_ok()));
    }
    for (id, own) in &code.instructions {
        if let Some(Instruction {
            function,
            text,
            source,
            ..
        }) = listing.get(&address(own)).cloned()
        {
            let function = if function.is_empty() {
                own.function.clone()
            } else {
                function
            };
            part.update_instruction(
                *id,
                Instruction {
                    function,
                    text,
                    source,
                    ..*own
                },
            );
        }
    }
    Ok(())
}

/// From `PATH#offset=N&size=N`. A program holds its code objects inside itself.
fn read_slice(place: &str) -> io::Result<Vec<u8>> {
    let (path, range) = place.split_once(['#', '?']).unwrap_or((place, ""));
    let number = |key: &str| {
        let text = range
            .split('&')
            .find_map(|it| it.strip_prefix(key)?.strip_prefix('='))?;
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |it| u64::from_str_radix(it, 16))
            .ok()
    };
    let file = File::open(OsString::from_vec(
        percent_encoding::percent_decode_str(path).collect(),
    ))?;
    let offset = number("offset").unwrap_or(0);
    let rest = file.metadata()?.len().saturating_sub(offset);
    read_at(
        &file,
        offset,
        number("size").unwrap_or(rest).min(rest) as usize,
    )
}

fn list(tool: &Path, binary: &Path, start: u64, stop: u64) -> io::Result<String> {
    let range = [
        format!("--start-address={start}"),
        format!("--stop-address={stop}"),
    ];
    let mut command = Command::new(tool);
    let mut listing = Vec::new();
    tool::output(
        command.args(["-d", "-l"]).args(range).arg(binary),
        tool::PATIENCE,
    )?
    .read_to_end(&mut listing)?;
    Ok(String::from_utf8_lossy(&listing).into())
}

/// The lines are `ADDRESS <symbol>:`, `; file:line`, and `instruction // ADDRESS: BYTES`.
fn parse(listing: &str) -> impl Iterator<Item = (u64, Instruction)> {
    let mut current = Instruction::default();
    listing.lines().filter_map(move |line| {
        if let Some(place) = line.strip_prefix("; ").filter(|it| !it.ends_with(':')) {
            current.source = place.into();
        } else if let Some((_, symbol)) = line.strip_suffix(">:").and_then(|it| it.split_once(" <"))
        {
            current = Instruction {
                function: kymo_symbols::demangle(symbol),
                ..Instruction::default()
            };
        }
        let (text, rest) = line.strip_prefix('\t')?.split_once("// ")?;
        let address = u64::from_str_radix(rest.split_once(':')?.0, 16).ok()?;
        Some((
            address,
            Instruction {
                text: text.trim().into(),
                ..current.clone()
            },
        ))
    })
}
