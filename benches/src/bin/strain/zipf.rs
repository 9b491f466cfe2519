//! Draws ranks from a Zipf distribution.

/// The running sums of the ranks' weights.
pub struct Zipf(Vec<f64>);

impl Zipf {
    pub fn new(ranks: usize, exponent: f64) -> Self {
        let sums = (1..=ranks).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-exponent);
            Some(*sum)
        });
        Self(sums.collect())
    }

    /// Zero is the commonest.
    pub fn draw(&self, random: &mut fastrand::Rng) -> usize {
        let point = random.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|sum| *sum < point)
    }
}
