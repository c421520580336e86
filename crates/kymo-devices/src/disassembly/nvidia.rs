//! NVIDIA's instructions get their lines from the binary itself, and their text from nvdisasm.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_abi::cupti::TOOLKIT;
use kymo_gpu::SampledCode;
use kymo_store::{Instruction, PartWriter};
use kymo_symbols::CubinLines;
use rustc_hash::FxHashMap;

use super::tool;

const TOOL: &str = "nvdisasm";

fn find_tool() -> Option<PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let roots = roots.chain([String::from_utf8_lossy(TOOLKIT).into_owned().into()]);
    let own = roots.map(|it| it.join("bin").join(TOOL));
    [kymo_linux::programs::locate(TOOL.as_ref())]
        .into_iter()
        .chain(own)
        .find(|it| it.is_absolute() && it.is_file())
}

/// Each comes with its binary.
pub fn store<'a>(
    all: impl Iterator<Item = (&'a SampledCode, io::Result<Vec<u8>>)>,
    tool: Option<PathBuf>,
    part: &mut PartWriter,
) {
    let (tool, mut has_lines, mut failure) = (tool.or_else(find_tool), None, None);
    for (code, binary) in all {
        let lines = binary.as_ref().ok().and_then(|it| CubinLines::parse(it));
        let places = code.symbols.iter().zip(&code.instructions);
        let mut texts = FxHashMap::from_iter(
            places
                .clone()
                .map(|(symbol, it)| ((&**symbol, it.1.offset), String::new())),
        );
        let tool = tool.as_deref().ok_or(io::Error::other("it was not found"));
        failure = failure.or(tool
            .and_then(|tool| disassemble(tool, &binary?, &mut texts))
            .err());
        has_lines = has_lines.max(Some(lines.is_some()));
        for (symbol, (id, own)) in places {
            let source = lines
                .as_ref()
                .and_then(|it| it.source(symbol, own.offset))
                .unwrap_or_default();
            let text = texts.remove(&(&**symbol, own.offset)).unwrap_or_default();
            part.update_instruction(
                *id,
                Instruction {
                    text,
                    source,
                    ..own.clone()
                },
            );
        }
    }
    if has_lines == Some(false) {
        part.gap("PC samples have no source lines. Compile the kernels with -lineinfo".into());
    }
    if let Some(error) = failure {
        part.gap(format!("PC samples lack disassembly, as {TOOL} failed: {error}. Put that of a toolkit which knows this GPU on the path"));
    }
}

/// Fills in `texts`, which are by symbol and offset. The lines are `.text.SYMBOL:`, and `/*OFFSET*/ instruction ;`.
fn disassemble(
    tool: &Path,
    binary: &[u8],
    texts: &mut FxHashMap<(&str, u64), String>,
) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::with_prefix("kymo-code-")?;
    file.write_all(binary)?;
    let mut command = Command::new(tool);
    command
        .args(["--print-code", "--no-dataflow"])
        .arg(file.path());
    let listing = tool::output(&mut command, tool::PATIENCE)?;
    let (symbols, mut symbol) = (
        rustc_hash::FxHashSet::from_iter(texts.keys().map(|it| it.0)),
        None,
    );
    for line in listing.lines().map_while(Result::ok) {
        if let Some(next) = line
            .strip_prefix(".text.")
            .and_then(|it| it.strip_suffix(':'))
        {
            symbol = symbols.get(next).copied();
        }
        let instruction = line
            .trim_start()
            .strip_prefix("/*")
            .and_then(|it| it.split_once("*/"));
        if let Some((symbol, (offset, text))) = symbol.zip(instruction)
            && let Some(place) = u64::from_str_radix(offset, 16)
                .ok()
                .and_then(|it| texts.get_mut(&(symbol, it)))
        {
            *place = Vec::from_iter(text.trim_end_matches([';', ' ']).split_whitespace()).join(" ");
        }
    }
    Ok(())
}
