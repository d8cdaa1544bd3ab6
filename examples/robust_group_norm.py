"""A GroupNorm that outliers cannot upset.

One selection finds both quartiles of each group. One fused kernel then clamps the group to 1.5
interquartile ranges beyond them and normalizes it, so the clamped tensor is never stored.
"""

import torch

import normforge.torch as nft


class RobustGroupNorm(torch.nn.GroupNorm):
    """torch.nn.GroupNorm, with its arguments and checkpoints, of the clamped input."""

    def __init__(self, num_groups, num_channels, *arguments, **options):
        super().__init__(num_groups, num_channels, *arguments, **options)
        self.fused = nft.kernel(
            'clamp { axes = { "sample", "group" }, dtype = "f32" }, '
            f"group_norm {{ groups = {num_groups} }}"
        )

    def forward(self, x):
        groups = x.unflatten(1, (self.num_groups, -1)).flatten(2)
        first, third = nft.quantiles(groups, (0.25, 0.75), dim=2).float()
        reach = 1.5 * (third - first)
        return self.fused(
            x,
            low=first - reach,
            high=third + reach,
            gamma=self.weight,
            beta=self.bias,
            eps=self.eps,
        )


def main():
    torch.manual_seed(0)
    clean = torch.randn(2, 64, 32, 32)
    spiked = clean.clone()
    spiked[:, ::8, 0, 0] = 1e4
    for norm in (torch.nn.GroupNorm(8, 64), RobustGroupNorm(8, 64)):
        change = (norm(spiked) - norm(clean))[spiked == clean].abs().max()
        print(f"{type(norm).__name__}: a spike in each group moves the rest by up to {change:.3f}")


if __name__ == "__main__":
    main()
