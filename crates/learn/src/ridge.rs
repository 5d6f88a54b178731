//! Kernel ridge regression, with what it would have said of each example had that been left out.

use nalgebra::{DMatrix, DVector};

/// How far the fit may stray from an example's label, to be smoother.
const RIDGE: f32 = 0.2;

/// Both matrices have a row for each example and a column for each class.
pub(crate) struct Ridge {
    /// A request's scores are these rows, each weighted by its likeness to that example.
    pub coefficients: DMatrix<f32>,
    /// Each example's scores, from a fit to all the others.
    pub left_out: DMatrix<f32>,
    /// How far each example's own label draws its scores from those, from 0 to 1.
    pub leverage: DVector<f32>,
}

impl Ridge {
    /// Nothing if the kernel is not positive definite, which takes a number that is not finite.
    pub(crate) fn fit(
        mut kernel: DMatrix<f32>,
        labels: &DMatrix<f32>,
        weights: &DVector<f32>,
    ) -> Option<Self> {
        let ridges = weights.map(|weight| RIDGE / weight);
        kernel.set_diagonal(&(kernel.diagonal() + &ridges));
        let factors = kernel.cholesky()?;
        let coefficients = factors.solve(labels);
        let inverse = diagonal_of_inverse(factors.l_dirty());

        let mut left_out = labels.clone();
        for (at, mut scores) in left_out.row_iter_mut().enumerate() {
            scores -= coefficients.row(at) / inverse[at];
        }
        Some(Self {
            coefficients,
            left_out,
            leverage: ridges.zip_map(&inverse, |ridge, inverse| 1.0 - ridge * inverse),
        })
    }
}

/// From the lower Cholesky factor. It takes a sixth of the work of the whole inverse, and no second matrix.
fn diagonal_of_inverse(lower: &DMatrix<f32>) -> DVector<f32> {
    DVector::from_fn(lower.nrows(), |at, _| {
        let rest = lower.view_range(at.., at..);
        let mut column = DVector::zeros(rest.nrows());
        column[0] = 1.0;
        rest.solve_lower_triangular_unchecked_mut(&mut column);
        column.norm_squared()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn left_out_scores_are_those_of_a_fit_without_the_example() {
        let near = |a: usize, b: usize| (-(a.abs_diff(b) as f32) / 3.0).exp();
        let kernel = DMatrix::from_fn(9, 9, near);
        let labels = DMatrix::from_fn(9, 2, |at, class| f32::from(at / 3 % 2 == class));
        let weights = DVector::from_fn(9, |at, _| 1.0 + at as f32);
        let whole = Ridge::fit(kernel.clone(), &labels, &weights).unwrap();

        for at in 0..9 {
            let likeness = kernel.clone().remove_column(at);
            let rest = Ridge::fit(
                likeness.clone().remove_row(at),
                &labels.clone().remove_row(at),
                &weights.clone().remove_row(at),
            );
            let unseen = likeness.row(at) * rest.unwrap().coefficients;
            assert!((&unseen - whole.left_out.row(at)).amax() < 1e-4);

            let seen = kernel.row(at) * &whole.coefficients;
            let drawn = &unseen + (labels.row(at) - &unseen) * whole.leverage[at];
            assert!((seen - drawn).amax() < 1e-4);
        }
    }
}
