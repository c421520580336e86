//! Finds the function that each fragment belongs to.
//!
//! Compilers move the rarely run parts of a function elsewhere, as in `solve.cold`. Such a
//! *fragment* may hold exits of its function, so the two are patched as one. A stripped binary does
//! not name its fragments, which are then recognised by the jumps between the two.

use rustc_hash::FxHashMap;

use crate::address_set::AddressSet;
use crate::units::{CodeMap, Role};

/// A direct jump that leaves its unit of code.
pub struct OutwardJump {
    /// The index of the unit that holds the jump.
    pub unit: usize,
    pub target: u64,
}

/// A jump from one unit to another, both by their index.
struct UnitLink {
    from: usize,
    to: usize,
    /// Whether the jump leads past the start of `to`, as no tail call does.
    is_into_middle: bool,
}

/// Returns the fragments of each function that has any, all by their unit's index. It also corrects
/// the role of the units that turn out to be fragments.
pub fn assign(
    code: &mut CodeMap,
    jumps: &[OutwardJump],
    address_taken: &AddressSet,
) -> FxHashMap<usize, Vec<usize>> {
    let links = links(code, jumps);
    // Only a function and its cold part jump into each other's middle. Linkers put cold code first.
    for link in links.iter().filter(|link| link.is_into_middle) {
        let unit = &mut code.units[link.from.min(link.to)];
        if unit.role == Role::Function
            && unit.symbol.is_none()
            && !address_taken.contains(unit.code.start)
        {
            unit.role = Role::Fragment;
        }
    }
    let mut owners = owners_by_jumps(code, &links);
    add_owners_by_name(code, &mut owners);
    let mut fragments = FxHashMap::<usize, Vec<usize>>::default();
    for (fragment, function) in owners {
        fragments.entry(function).or_default().push(fragment);
    }
    fragments
}

fn links(code: &CodeMap, jumps: &[OutwardJump]) -> Vec<UnitLink> {
    let mut links = Vec::new();
    for jump in jumps {
        if let Some(to) = code.unit_at(jump.target)
            && to != jump.unit
            && code.units[to].role != Role::Other
        {
            links.push(UnitLink {
                from: jump.unit,
                to,
                is_into_middle: jump.target != code.units[to].code.start,
            });
        }
    }
    links
}

/// Maps each fragment to the first function that jumps to it, or else that it jumps back into.
fn owners_by_jumps(code: &CodeMap, links: &[UnitLink]) -> FxHashMap<usize, usize> {
    let mut owners = FxHashMap::default();
    let mut propose = |function: usize, fragment: usize| {
        if code.units[function].role == Role::Function
            && code.units[fragment].role == Role::Fragment
        {
            owners.entry(fragment).or_insert(function);
        }
    };
    for link in links {
        propose(link.from, link.to);
    }
    for link in links.iter().filter(|link| link.is_into_middle) {
        propose(link.to, link.from);
    }
    owners
}

/// Gives each `NAME.cold` that has no owner yet to `NAME`. No jump leads to a fragment that is
/// reached only by exceptions or through a table.
fn add_owners_by_name(code: &CodeMap, owners: &mut FxHashMap<usize, usize>) {
    let mut orphans = FxHashMap::default();
    for (index, unit) in code.units.iter().enumerate() {
        if let Some(symbol) = unit.symbol
            && let Some((function_name, _)) = symbol.rsplit_once(".cold")
            && !owners.contains_key(&index)
        {
            orphans.insert(function_name, index);
        }
    }
    if orphans.is_empty() {
        return;
    }
    for (index, unit) in code.units.iter().enumerate() {
        if let Some(fragment) = unit.symbol.and_then(|name| orphans.get(name)) {
            owners.insert(*fragment, index);
        }
    }
}
