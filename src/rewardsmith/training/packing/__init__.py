"""TRL's loss pass with less compute: no padding, each prompt once, and no row that carries no gradient."""
