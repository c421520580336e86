//! Describes sampled instructions of NVIDIA's GPUs. Their source lines come from the binary (a
//! *cubin*) itself, and their text from the toolkit's `nvdisasm`.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::process::Command;

use kymo_gpu::SampledCode;
use kymo_store::{Gap, Instruction, PartWriter};
use kymo_symbols::CubinLines;
use rustc_hash::{FxHashMap, FxHashSet};

use super::copies::CodeCopies;
use super::tool;
use crate::vendor_libraries::cuda_toolkits;

const TOOL: &str = "nvdisasm";

/// The text of each sampled instruction, by its function's symbol and its offset in that function.
type InstructionTexts<'a> = FxHashMap<(&'a str, u64), String>;

fn find_nvdisasm() -> Option<PathBuf> {
    let mut paths = vec![kymo_linux::programs::locate(TOOL.as_ref())];
    paths.extend(
        cuda_toolkits()
            .iter()
            .map(|root| root.join("bin").join(TOOL)),
    );
    paths
        .into_iter()
        .find(|path| path.is_absolute() && path.is_file())
}

/// Updates the instructions of all `code_objects` in `part`, and stores a gap for what is lacking.
pub fn store(
    code_objects: &[(&SampledCode, &CodeCopies)],
    nvdisasm: Option<PathBuf>,
    part: &mut PartWriter,
) {
    if code_objects.is_empty() {
        return;
    }
    let nvdisasm = nvdisasm.or_else(find_nvdisasm);
    let mut has_any_lines = false;
    let mut first_failure = None;
    for (code, copies) in code_objects {
        let binary = copies.read(code.id);
        let lines = binary.as_deref().ok().and_then(CubinLines::parse);
        has_any_lines |= lines.is_some();

        let sampled = || code.symbols.iter().zip(&code.instructions);
        let mut texts = InstructionTexts::default();
        for (symbol, (_, instruction)) in sampled() {
            texts.insert((symbol, instruction.offset), String::new());
        }
        let result = match &nvdisasm {
            Some(tool) => binary.and_then(|binary| disassemble(tool, &binary, &mut texts)),
            None => Err(io::Error::other("it was not found")),
        };
        first_failure = first_failure.or(result.err());

        for (symbol, (id, instruction)) in sampled() {
            let offset = instruction.offset;
            let source = lines
                .as_ref()
                .and_then(|lines| lines.source(symbol, offset));
            let described = Instruction {
                text: texts.remove(&(symbol, offset)).unwrap_or_default(),
                source: source.unwrap_or_default(),
                ..instruction.clone()
            };
            part.update_instruction(*id, described);
        }
    }
    if !has_any_lines {
        part.add_gap(Gap::new(
            "pc_samples_without_lines",
            "PC samples have no source lines. Compile the kernels with -lineinfo",
        ));
    }
    if let Some(error) = first_failure {
        part.add_gap(Gap::new("disassembler_failed", format!(
            "PC samples lack disassembly, as {TOOL} failed: {error}. Put that of a toolkit which \
             knows this GPU on the path"
        )));
    }
}

fn disassemble(nvdisasm: &Path, binary: &[u8], texts: &mut InstructionTexts) -> io::Result<()> {
    let file = tool::input_file(binary)?;
    let mut command = Command::new(nvdisasm);
    command
        .args(["--print-code", "--no-dataflow"])
        .arg(file.path());
    read_listing(tool::output(&mut command, tool::TIMEOUT)?, texts);
    Ok(())
}

/// Fills in the entries of `texts`. A function starts at a line `.text.SYMBOL:`, and each of its
/// instructions is a line `/*OFFSET*/ TEXT ;`.
fn read_listing(listing: impl BufRead, texts: &mut InstructionTexts) {
    let sampled_symbols = FxHashSet::from_iter(texts.keys().map(|(symbol, _)| *symbol));
    let mut function = None;
    for line in listing.lines().map_while(Result::ok) {
        if let Some(label) = line.strip_prefix(".text.")
            && let Some(symbol) = label.strip_suffix(':')
        {
            function = sampled_symbols.get(symbol).copied();
        } else if let Some(symbol) = function
            && let Some(instruction) = line.trim_start().strip_prefix("/*")
            && let Some((offset, text)) = instruction.split_once("*/")
            && let Ok(offset) = u64::from_str_radix(offset, 16)
            && let Some(entry) = texts.get_mut(&(symbol, offset))
        {
            let words = text.trim_end_matches([';', ' ']).split_whitespace();
            *entry = Vec::from_iter(words).join(" ");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_looked_up_only_in_its_own_function() {
        let listing = "\
.text.wanted:
        /*0000*/                   MOV R1, c[0x0][0x28] ;
        /*0010*/              @P0   BRA `(.L_x_0) ;
.text.other:
        /*0010*/                   EXIT ;
        /*0020*/                   NOP;
";
        let keys = [("wanted", 0x10), ("wanted", 0x20)];
        let mut texts = InstructionTexts::from_iter(keys.map(|key| (key, String::new())));
        read_listing(listing.as_bytes(), &mut texts);
        assert_eq!(keys.map(|key| &*texts[&key]), ["@P0 BRA `(.L_x_0)", ""]);
        assert_eq!(texts.len(), 2);
    }
}
