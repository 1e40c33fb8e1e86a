#!/usr/bin/env perl
# Trains two networks through Peta::NN's backend interface, on NN_BACKEND or the best backend.
#
#   LIBNN="$(pkg-config --variable=libdir nn)/libnn.so" perl train.pl

use v5.36;
use FindBin;
use lib "$FindBin::Bin/lib";
use NN::Backend;

srand 1;
my $backend = NN::Backend::try('auto') or die $@;
say 'backend: ', $backend->name;
say 'available: ', join ' ', NN::Backend::available();

sub random ($rows, $cols) { $backend->tensor([ map { rand() - 0.5 } 1 .. $rows * $cols ], $cols) }

# Learns the sum of two tokens modulo 7, with an embedding, a hidden layer and Adam.
sub classify () {
    my @pairs   = map { [ int($_ / 7), $_ % 7 ] } 0 .. 48;
    my @classes = map { ($_->[0] + $_->[1]) % 7 } @pairs;
    my $tokens  = $backend->tokens([ map {@$_} @pairs ], 2);
    my @params  = map { random(@$_) } [ 7, 8 ], [ 32, 16 ], [ 1, 32 ], [ 7, 32 ], [ 1, 7 ];
    my @moments = map { [ $backend->zeros_like($_), $backend->zeros_like($_) ] } @params;
    my ($table, $w1, $b1, $w2, $b2) = @params;

    my $logits;
    for my $step (1 .. 150) {
        my $x      = $backend->embed($table, $tokens);
        my $hidden = $backend->activate(relu => $backend->affine($x, $w1, $b1));
        $logits = $backend->affine($hidden, $w2, $b2);
        my ($loss, $dlogits) = $backend->softmax_ce($logits, \@classes);
        printf "step %d: loss %.4f\n", $step, $loss / @pairs if $step % 50 == 0;

        my ($dw2, $db2, $dhidden) = $backend->affine_grad($hidden, $w2, $dlogits, 1);
        my $dpre = $backend->activate_grad(relu => $hidden, $dhidden);
        my ($dw1, $db1, $dx) = $backend->affine_grad($x, $w1, $dpre, 1);
        my @gradients = ($backend->embed_grad($table, $tokens, $dx), $dw1, $db1, $dw2, $db2);

        my $rate = 0.02 * sqrt(1 - 0.999**$step) / (1 - 0.9**$step);
        for my $i (keys @params) {
            $backend->decay($params[$i], 0.9999);
            $backend->adam_update($params[$i], $gradients[$i], $moments[$i]->@*,
                $rate, 0.9, 0.999, 1e-8, 1 / @pairs);
        }
    }
    my @guesses = $backend->argmax_rows($logits, 7);
    printf "accuracy: %.3f\n", grep({ $guesses[$_] == $classes[$_] } keys @classes) / @classes;
}

# Fits y = 3x - 1 with momentum. The last sample is an outlier, and has weight 0.
sub regress () {
    my @xs      = map { $_ / 10 } -10 .. 10;
    my @ys      = ((map { 3 * $_ - 1 } @xs[ 0 .. $#xs - 1 ]), 100);
    my @weights = ((1) x $#xs, 0);
    my ($x, @params) = ($backend->tensor(\@xs, 1), random(1, 1), random(1, 1));
    my @velocities = map { $backend->zeros_like($_) } @params;
    for (1 .. 100) {
        my (undef, $dy) = $backend->mse($backend->affine($x, @params), \@ys, \@weights);
        my @gradients = $backend->affine_grad($x, $params[0], $dy, 0);
        $backend->sgd_update($params[$_], $gradients[$_], $velocities[$_], 0.2, 0.5, 1 / @xs)
            for keys @params;
    }
    printf "line: %.3f x %+.3f\n", map { $backend->flat($_) } @params;
}

classify();
regress();
