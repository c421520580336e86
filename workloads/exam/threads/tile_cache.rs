//! Two workers render map tiles into a shared cache, and compress them.
//!
//! Fault: `cached_tile` renders a missing tile while it holds the cache's lock. With `repaired`, it
//! locks only to look the tile up and to insert it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const TILES_PER_WORKER: u32 = 220;
const PIXELS: u32 = 65_536;

type Tile = Arc<Vec<u8>>;
type Cache = Mutex<HashMap<u32, Tile>>;

fn render_tile(number: u32) -> Tile {
    let mut pixels = Vec::new();
    for pixel in 0..PIXELS {
        let mut height = f64::from(number + pixel);
        for octave in 1..5 {
            height = (height * f64::from(octave)).sin() + 1.0;
        }
        pixels.push((height * 127.0) as u8);
    }
    Arc::new(pixels)
}

fn cached_tile(cache: &Cache, number: u32, is_repaired: bool) -> Tile {
    let mut tiles = cache.lock().unwrap();
    if let Some(tile) = tiles.get(&number) {
        return tile.clone();
    }
    let tile;
    if is_repaired {
        drop(tiles);
        tile = render_tile(number);
        tiles = cache.lock().unwrap();
    } else {
        tile = render_tile(number);
    }
    tiles.insert(number, tile.clone());
    tile
}

/// Estimates the size of a tile in bits, once it is coded as differences.
fn compressed_bits(tile: &[u8]) -> f64 {
    let mut bits = 0.0;
    for pair in tile.windows(2) {
        bits += (f64::from(pair[0].abs_diff(pair[1])) + 2.0).log2();
    }
    bits
}

fn serve_tiles(cache: &Cache, worker: u32, is_repaired: bool) {
    let mut bits = 0.0;
    for index in 0..TILES_PER_WORKER {
        bits += compressed_bits(&cached_tile(cache, 2 * index + worker, is_repaired));
    }
    println!("worker {worker} sent {bits:.0} bits");
}

fn main() {
    let is_repaired = std::env::args().any(|argument| argument == "repaired");
    let cache = Cache::default();
    std::thread::scope(|scope| {
        scope.spawn(|| serve_tiles(&cache, 0, is_repaired));
        scope.spawn(|| serve_tiles(&cache, 1, is_repaired));
    });
}
