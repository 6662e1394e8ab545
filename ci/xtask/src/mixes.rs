//! A few sets of features in which every two meet in every way.

use std::collections::BTreeSet;

use crate::features::Table;

/// Two features, each with whether it is on.
type Pair<'a> = [(&'a str, bool); 2];

/// Sets in which every two features are both on, both off, and each on without the other, as far
/// as what they need allows.
pub fn pairwise_cover(table: &Table) -> Vec<BTreeSet<&str>> {
    let states: Vec<_> = table.names().flat_map(|name| [(name, true), (name, false)]).collect();
    let pairs =
        states.iter().flat_map(|&a| states.iter().filter(move |b| a.0 < b.0).map(move |&b| [a, b]));
    let closed = |pair: &Pair| table.with_needs(pair.iter().filter(|it| it.1).map(|it| it.0));
    let mut uncovered: Vec<Pair> = pairs.filter(|pair| covers(&closed(pair), pair)).collect();
    let mut sets = Vec::new();
    while let Some(first) = uncovered.first() {
        let gain = |set: &BTreeSet<_>| uncovered.iter().filter(|pair| covers(set, pair)).count();
        let mut set = closed(first);
        // Switches one feature at a time while that covers more.
        while let Some(better) = table
            .names()
            .map(|name| toggled(table, &set, name))
            .max_by_key(gain)
            .filter(|it| gain(it) > gain(&set))
        {
            set = better;
        }
        uncovered.retain(|pair| !covers(&set, pair));
        sets.push(set);
    }
    sets
}

fn covers(set: &BTreeSet<&str>, pair: &Pair) -> bool {
    pair.iter().all(|&(name, is_on)| set.contains(name) == is_on)
}

fn toggled<'a>(table: &'a Table, set: &BTreeSet<&'a str>, name: &'a str) -> BTreeSet<&'a str> {
    let members = set.iter().copied();
    if set.contains(name) {
        members.filter(|it| !table.with_needs([*it]).contains(name)).collect()
    } else {
        table.with_needs(members.chain([name]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_two_features_meet_in_every_way_in_few_builds() {
        let table = Table::read().unwrap();
        let sets = pairwise_cover(&table);
        assert!(sets.len() < 30, "{} sets", sets.len());
        for (a, b) in table.names().flat_map(|a| table.names().map(move |b| (a, b))) {
            let occurs = |state| sets.iter().any(|set| (set.contains(a), set.contains(b)) == state);
            assert!(occurs((true, true)) && occurs((false, false)), "{a} and {b}");
            assert_eq!(
                occurs((true, false)),
                !table.with_needs([a]).contains(b),
                "{a} without {b}"
            );
        }
    }
}
