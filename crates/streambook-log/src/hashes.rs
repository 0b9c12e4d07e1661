//! The keyed BLAKE3 hashes of several short inputs at once, one in each SIMD lane.
//!
//! The `blake3` crate fills its lanes only from one long input, so on an entry of the usual size it
//! is several times slower. This serves only to confirm hashes that the crate made: where the two
//! disagree, the crate decides.

use std::array;

use blake3::{BLOCK_LEN, CHUNK_LEN};

/// The most inputs that are hashed at once.
pub(crate) const LANES: usize = 16;
/// Fewer inputs than this are hashed faster one by one.
const INPUTS_MIN: usize = 5;
/// A longer input is hashed as a tree, which is left to the crate.
pub(crate) const INPUT_BYTES_MAX: usize = CHUNK_LEN;

// These constants and the functions below them follow section 2 of the BLAKE3 specification.
const IV: [u32; 4] = [0x6A09_E667, 0xBB67_AE85, 0x3C6E_F372, 0xA54F_F53A];
const PERMUTATION: [usize; 16] = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];
const CHUNK_START: u32 = 1;
const CHUNK_END: u32 = 2;
const ROOT: u32 = 8;
const KEYED_HASH: u32 = 16;

type Hash = [u8; 32];
/// A key, and the bytes to hash with it.
type Input<'a> = (&'a Hash, &'a [u8]);
/// One word of each input.
type Word = [u32; LANES];

/// Returns the hash of each input, or `None` if they do not suit the lanes.
pub(crate) fn keyed_hashes(inputs: &[Input<'_>]) -> Option<[Hash; LANES]> {
    let fits = |(_, bytes): &Input<'_>| (1..=INPUT_BYTES_MAX).contains(&bytes.len());
    if !(INPUTS_MIN..=LANES).contains(&inputs.len()) || !inputs.iter().all(fits) {
        return None;
    }
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code, reason = "the lanes of AVX2 are twice as wide as the baseline's")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(inputs: &[Input<'_>]) -> [Hash; LANES] {
            hash_lanes(inputs)
        }
        // SAFETY: The processor has AVX2.
        return Some(unsafe { with_avx2(inputs) });
    }
    Some(hash_lanes(inputs))
}

/// This and all that it calls are inlined, so that they are compiled for the caller's instructions.
#[inline(always)]
fn hash_lanes(inputs: &[Input<'_>]) -> [Hash; LANES] {
    let mut hashes = [Hash::default(); LANES];
    let mut chaining_value = [Word::default(); 8];
    for (lane, (key, _)) in inputs.iter().enumerate() {
        load(&mut chaining_value, lane, *key);
    }
    let longest = inputs.iter().map(|(_, bytes)| bytes.len()).max().unwrap_or(0);
    for start in (0..longest).step_by(BLOCK_LEN) {
        let mut block = [Word::default(); 16];
        let mut lengths = Word::default();
        let mut flags = [KEYED_HASH | if start == 0 { CHUNK_START } else { 0 }; LANES];
        for (lane, (_, bytes)) in inputs.iter().enumerate() {
            let rest = bytes.get(start..).unwrap_or_default();
            if let Some(whole) = rest.first_chunk::<BLOCK_LEN>() {
                load(&mut block, lane, whole);
            } else {
                let mut padded = [0; BLOCK_LEN];
                padded[..rest.len()].copy_from_slice(rest);
                load(&mut block, lane, &padded);
            }
            lengths[lane] = rest.len().min(BLOCK_LEN) as u32;
            if (1..=BLOCK_LEN).contains(&rest.len()) {
                flags[lane] |= CHUNK_END | ROOT;
            }
        }
        compress(&mut chaining_value, &block, &lengths, &flags);
        for lane in (0..LANES).filter(|&lane| flags[lane] & ROOT != 0) {
            for (bytes, word) in hashes[lane].as_chunks_mut().0.iter_mut().zip(&chaining_value) {
                *bytes = word[lane].to_le_bytes();
            }
        }
    }
    hashes
}

#[inline(always)]
fn load(words: &mut [Word], lane: usize, bytes: &[u8]) {
    for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
        word[lane] = u32::from_le_bytes(*bytes);
    }
}

/// The compiler turns the loop over lanes into SIMD, provided that the rounds are written out.
#[inline(always)]
fn compress(chaining_value: &mut [Word; 8], block: &[Word; 16], lengths: &Word, flags: &Word) {
    for lane in 0..LANES {
        let mut state = [0; 16];
        for i in 0..8 {
            state[i] = chaining_value[i][lane];
        }
        state[8..12].copy_from_slice(&IV);
        state[14] = lengths[lane];
        state[15] = flags[lane];
        let mut message = array::from_fn(|i| block[i][lane]);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        round(&mut state, &mut message);
        for i in 0..8 {
            chaining_value[i][lane] = state[i] ^ state[i + 8];
        }
    }
}

#[inline(always)]
fn round(state: &mut [u32; 16], message: &mut [u32; 16]) {
    let m = *message;
    mix(state, [0, 4, 8, 12], m[0], m[1]);
    mix(state, [1, 5, 9, 13], m[2], m[3]);
    mix(state, [2, 6, 10, 14], m[4], m[5]);
    mix(state, [3, 7, 11, 15], m[6], m[7]);
    mix(state, [0, 5, 10, 15], m[8], m[9]);
    mix(state, [1, 6, 11, 12], m[10], m[11]);
    mix(state, [2, 7, 8, 13], m[12], m[13]);
    mix(state, [3, 4, 9, 14], m[14], m[15]);
    for i in 0..16 {
        message[i] = m[PERMUTATION[i]];
    }
}

#[inline(always)]
fn mix(v: &mut [u32; 16], [a, b, c, d]: [usize; 4], x: u32, y: u32) {
    v[a] = v[a].wrapping_add(v[b]).wrapping_add(x);
    v[d] = (v[d] ^ v[a]).rotate_right(16);
    v[c] = v[c].wrapping_add(v[d]);
    v[b] = (v[b] ^ v[c]).rotate_right(12);
    v[a] = v[a].wrapping_add(v[b]).wrapping_add(y);
    v[d] = (v[d] ^ v[a]).rotate_right(8);
    v[c] = v[c].wrapping_add(v[d]);
    v[b] = (v[b] ^ v[c]).rotate_right(7);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A wrong hash would only make reads slower, so no test of a store would notice it.
    #[test]
    fn the_lanes_agree_with_the_crate_at_every_length() {
        let mut bytes = [0; INPUT_BYTES_MAX];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        let keys = bytes.as_chunks().0;
        for first in 0..INPUT_BYTES_MAX / LANES {
            let input = |lane: usize| (&keys[lane], &bytes[lane * BLOCK_LEN + first..]);
            let inputs: [Input<'_>; LANES] = array::from_fn(input);
            let expected = inputs.map(|(key, bytes)| *blake3::keyed_hash(key, bytes).as_bytes());
            assert_eq!(keyed_hashes(&inputs), Some(expected));
            assert_eq!(hash_lanes(&inputs[..INPUTS_MIN])[..INPUTS_MIN], expected[..INPUTS_MIN]);
        }
    }
}
