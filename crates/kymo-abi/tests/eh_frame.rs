//! Compares the agent's reader of unwind rules with gimli, on every row of real binaries.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, X86_64,
};
use kymo_abi::eh_frame::{Cfa, Row, Saved, row_at};
use object::{Object, ObjectSection};

/// Returns how many rows the file has.
fn compare_rows(path: &str) -> usize {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let [index, frames] = [".eh_frame_hdr", ".eh_frame"].map(|name| {
        let section = file.section_by_name(name).unwrap();
        (section.address(), section.data().unwrap())
    });
    let memory = |address: u64| {
        let mut sections = [index, frames].into_iter();
        let rest =
            |(start, data): (u64, _)| <[u8]>::get(data, address.checked_sub(start)? as usize..);
        sections.find_map(|section| rest(section).filter(|rest| !rest.is_empty()))
    };
    let section = EhFrame::new(frames.1, LittleEndian);
    let expression = |place: UnwindExpression<usize>| place.get(&section).unwrap().0.slice();
    let saved = |rule| match rule {
        None => Saved::Unmentioned,
        Some(RegisterRule::Undefined) => Saved::Undefined,
        Some(RegisterRule::SameValue) => Saved::SameValue,
        Some(RegisterRule::Offset(offset)) => Saved::Offset(offset),
        Some(RegisterRule::Expression(place)) => Saved::Expression(expression(place)),
        Some(_) => Saved::Other,
    };

    let bases = BaseAddresses::default().set_eh_frame(frames.0);
    let (mut entries, mut context, mut count) = (section.entries(&bases), UnwindContext::new(), 0);
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let fde = partial.parse(EhFrame::cie_from_offset).unwrap();
        let mut rows = fde.rows(&section, &bases, &mut context).unwrap();
        while let Ok(Some(row)) = rows.next_row() {
            let expected = Row {
                cfa: match *row.cfa() {
                    CfaRule::RegisterAndOffset { register, offset } => {
                        Cfa::Offset(register.0.into(), offset)
                    }
                    CfaRule::Expression(place) => Cfa::Expression(expression(place)),
                },
                rbp: saved(row.register(X86_64::RBP)),
                return_address: saved(row.register(X86_64::RA)),
                is_signal_frame: fde.is_signal_trampoline(),
            };
            let addresses = row.start_address()..row.end_address();
            for pc in addresses.clone().take(1).chain(addresses.last()) {
                assert_eq!(
                    row_at(pc, index.0, memory),
                    Some(expected),
                    "{path} at {pc:#x}"
                );
            }
            count += 1;
        }
    }
    assert_eq!(row_at(0, index.0, memory), None);
    count
}

#[test]
fn every_row_of_this_test_and_of_its_libraries_agrees_with_gimli() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let paths = code.filter_map(|line| line.find('/').map(|start| &line[start..]));
    assert!(paths.map(compare_rows).sum::<usize>() > 10_000);
}
