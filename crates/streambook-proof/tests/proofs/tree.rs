//! Every path of every small tree, against the definitions.

use std::ops::Range;

use streambook_proof::{TreeHash, internal::*};

use crate::support::{consistency_path, hash, inclusion_path, root};

const SIZE_MAX: usize = 34;

fn leaves(count: usize) -> Vec<TreeHash> {
    (0..count).map(|it| hash(&[&it.to_be_bytes()])).collect()
}

fn roots_of(ranges: Vec<Range<u64>>, leaves: &[TreeHash]) -> Vec<TreeHash> {
    ranges.into_iter().map(|it| root(&leaves[it.start as usize..it.end as usize])).collect()
}

/// Returns the path with each hash changed, with each removed, and with one more.
fn altered(path: &[TreeHash]) -> Vec<Vec<TreeHash>> {
    let with = |at: usize, instead: &[TreeHash]| [&path[..at], instead, &path[at + 1..]].concat();
    let each = (0..path.len()).flat_map(|at| [with(at, &[hash(&[])]), with(at, &[])]);
    each.chain([[path, &[hash(&[])]].concat()]).collect()
}

#[test]
fn a_frontier_has_the_root_at_every_size() {
    let (leaves, mut frontier) = (leaves(SIZE_MAX), Frontier::default());
    assert_eq!(frontier.root(), root(&[]));
    for (size, &leaf) in (1..).zip(&leaves) {
        frontier
            .push(leaf, |height, hash| assert_eq!(hash, root(&leaves[size - (1 << height)..size])));
        assert_eq!(frontier.root(), root(&leaves[..size]));
    }
}

#[test]
fn an_inclusion_path_fits_only_its_own_leaf() {
    for leaves in (1..=SIZE_MAX).map(leaves) {
        let (size, root) = (leaves.len() as u64, root(&leaves));
        for (leaf, &hash) in (0..).zip(&leaves) {
            let path = inclusion_path(leaf as usize, &leaves);
            assert_eq!(roots_of(inclusion_ranges(leaf, size), &leaves), path);
            let places = (0..=size).filter(|&it| is_included(it, hash, &path, size, root));
            assert_eq!(Vec::from_iter(places), [leaf]);
            assert!(!altered(&path).iter().any(|it| is_included(leaf, hash, it, size, root)));
        }
    }
}

#[test]
fn a_consistency_path_fits_only_its_own_roots() {
    for leaves in (1..=SIZE_MAX).map(leaves) {
        let (new, new_root) = (leaves.len() as u64, root(&leaves));
        for old in 1..=new {
            let holds = |old_root: TreeHash, path: &[TreeHash], new_root: TreeHash| {
                is_consistent(old, old_root.as_bytes(), path, new, new_root.as_bytes())
            };
            let old_root = root(&leaves[..old as usize]);
            let path = consistency_path(old as usize, &leaves, true);
            assert_eq!(roots_of(consistency_ranges(old, new), &leaves), path);
            assert!(holds(old_root, &path, new_root));
            assert!(!holds(hash(&[]), &path, new_root) && !holds(old_root, &path, hash(&[])));
            assert!(!altered(&path).iter().any(|it| holds(old_root, it, new_root)));
        }
    }
}

#[test]
fn the_largest_trees_have_paths_of_their_height() {
    assert_eq!(inclusion_ranges(0, u64::MAX).len(), 64);
    assert_eq!(consistency_ranges(3, u64::MAX).len(), 65);
    assert_eq!(consistency_ranges(u64::MAX - 1, u64::MAX).len(), 64);
}
