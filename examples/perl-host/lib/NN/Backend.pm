package NN::Backend;

# The interface that Peta::NN asks of a backend, over libnn. Every operation goes through nn_call.
# LIBNN gives the library's path where the system's loader does not find it.

use v5.36;
use Carp qw(croak);
use FFI::Platypus 2.00;

use constant { F32 => 1, I32 => 7, FOUND => 1, AVAILABLE => 2 };

my %library = (darwin => 'libnn.dylib', MSWin32 => 'nn.dll');
my $ffi = FFI::Platypus->new(api => 2, lib => $ENV{LIBNN} // $library{$^O} // 'libnn.so.1');
$ffi->attach(nn_last_error => [] => 'string');
$ffi->attach($_ => ['opaque'] => 'void') for qw(nn_registry_free nn_backend_free nn_tensor_free);
my %checked = (
    nn_discover        => [qw(opaque size_t opaque*)],
    nn_registry_count  => [qw(opaque size_t*)],
    nn_registry_plugin => [qw(opaque size_t sint32 uint64[] size_t)],
    nn_open            => [qw(string opaque*)],
    nn_backend_device  => [qw(opaque string* size_t)],
    nn_tensor_new      => [qw(opaque sint32 sint64[] size_t string size_t opaque*)],
    nn_tensor_info     => [qw(opaque sint64[] size_t)],
    nn_tensor_read     => [qw(opaque float[] size_t)],
    nn_call            => [qw(opaque string opaque[] size_t string[] size_t opaque[] size_t)],
);
$ffi->attach($_ => $checked{$_} => 'sint32') for keys %checked;

package NN::Backend::Tensor {
    sub DESTROY ($self) { NN::Backend::nn_tensor_free($$self) }
}

sub _check ($result) { croak nn_last_error() if $result }

sub _own ($handle) { defined $handle ? bless(\$handle, 'NN::Backend::Tensor') : undef }

# Runs an operation. Each of @$outputs is a tensor to write into, or undef for a new one.
sub _call ($self, $operation, $inputs, $outputs, %params) {
    my @sources = map { $_ && $$_ } @$inputs;
    my @targets = map { $_ && $$_ } @$outputs;
    my @params  = map {"$_=$params{$_}"} keys %params;
    _check nn_call($self->{handle}, $operation, \@sources, 0 + @sources, \@params, 0 + @params,
        \@targets, 0 + @targets);
    return map { $outputs->[$_] // _own($targets[$_]) } keys @targets;
}

sub _one ($self, $operation, $inputs, %params) {
    my ($result) = $self->_call($operation, $inputs, [undef], %params);
    return $result;
}

# NnTensorInfo starts with the dtype, the rank, the count and the bytes, and then the shape.
sub _shape ($tensor) {
    my @info = (0) x 12;
    _check nn_tensor_info($$tensor, \@info, 8 * @info);
    return @info[ 4 .. 3 + $info[1] ];
}

sub _upload ($self, $dtype, $values, @shape) {
    my $bytes = pack $dtype == F32 ? 'f*' : 'l*', @$values;
    _check nn_tensor_new($self->{handle}, $dtype, \@shape, 0 + @shape, $bytes, length $bytes,
        \my $handle);
    return _own($handle);
}

sub _vector ($self, $dtype, $values) { $values && $self->_upload($dtype, $values, 0 + @$values) }

sub _reshape ($self, $tensor, @shape) {
    return $self->_one(reshape => [$tensor], shape => join ',', @shape);
}

# NnPluginInfo starts with four pointers, of which the first is the name, and then has the state.
sub _plugins ($probe, $state) {
    _check nn_discover(undef, 0, \my $registry);
    _check nn_registry_count($registry, \(my $count = 0));
    my @names;
    for my $index (0 .. $count - 1) {
        my @info = (0) x 5;
        _check nn_registry_plugin($registry, $index, $probe, \@info, 8 * @info);
        push @names, $ffi->cast(opaque => string => $info[0]) if $info[4] == $state;
    }
    nn_registry_free($registry);
    return @names;
}

sub names ()               { _plugins(0, FOUND) }
sub available ()           { _plugins(1, AVAILABLE) }
sub create ($name = undef) { __PACKAGE__->new($name) }

sub try ($name) {
    return scalar eval { create($name) };
}

sub new ($class, $name = undef) {
    _check nn_open($name, \my $handle);
    return bless { handle => $handle }, $class;
}

sub DESTROY ($self) { nn_backend_free($self->{handle}) }

# NnDeviceInfo starts with the backend's name.
sub name ($self) {
    _check nn_backend_device($self->{handle}, \my $name, $ffi->sizeof('opaque'));
    return $name;
}

sub tensor ($self, $flat, $cols)    { $self->_upload(F32, $flat, @$flat / $cols,    $cols) }
sub tokens ($self, $flat, $per_row) { $self->_upload(I32, $flat, @$flat / $per_row, $per_row) }

sub flat ($self, $tensor) {
    my $count = 1;
    $count *= $_ for _shape($tensor);
    my ($floats, @values) = ($self->_one(cast => [$tensor], dtype => 'f32'), (0) x $count);
    _check nn_tensor_read($$floats, \@values, 4 * $count);
    return @values;
}

sub zeros_like ($self, $tensor) {
    return $self->_one(full => [], value => 0, shape => join ',', _shape($tensor));
}

sub affine ($self, $x, $w, $bias) { $self->_one(linear => [ $x, $w, $self->_reshape($bias, -1) ]) }

# db comes back as one row, the shape in which tensor() makes a bias.
sub affine_grad ($self, $x, $w, $dy, $need_dx) {
    my ($dx, $dw, $db) = $self->_call(linear_backward => [ $x, $w, $dy ], [ (undef) x 3 ],
        $need_dx ? () : (skip => 'dx'));
    return ($dw, $self->_reshape($db, 1, -1), $dx);
}

sub activate ($self, $kind, $x) { $self->_one($kind => [$x]) }

sub activate_grad ($self, $kind, $y, $dy) {
    return $self->_one(activation_backward => [ $y, $dy ], kind => $kind);
}

sub embed ($self, $table, $tokens) {
    my ($samples) = _shape($tokens);
    return $self->_reshape($self->_one(gather_rows => [ $table, $tokens ]), $samples, -1);
}

sub embed_grad ($self, $table, $tokens, $dx) {
    my ($gradient, $rows) = ($self->zeros_like($table), $self->_reshape($dx, _shape($tokens), -1));
    $self->_call(scatter_add_rows => [ $gradient, $tokens, $rows ], []);
    return $gradient;
}

sub _loss ($self, $operation, $out, $target, $weights) {
    my $inputs = [ $out, $target, $self->_vector(F32, $weights) ];
    my ($loss, $gradient) = $self->_call($operation, $inputs, [ undef, undef ], reduction => 'sum');
    return ($self->flat($loss), $gradient);
}

sub softmax_ce ($self, $logits, $classes, $weights = undef) {
    return $self->_loss(cross_entropy => $logits, $self->_vector(I32, $classes), $weights);
}

sub mse ($self, $out, $targets, $weights = undef) {
    return $self->_loss(mse => $out, $self->_upload(F32, $targets, _shape($out)), $weights);
}

sub decay ($self, $p, $factor) {
    $self->_call(mul => [$p], [$p], b => $factor);
    return;
}

sub sgd_update ($self, $p, $g, $velocity, $lr, $momentum, $scale) {
    $self->_call(sgd_update => [ $p, $g, $velocity ], [],
        lr => $lr, momentum => $momentum, scale => $scale);
    return;
}

sub adam_update ($self, $p, $g, $m, $v, $rate, $beta1, $beta2, $eps, $scale) {
    $self->_call(adam_update => [ $p, $g, $m, $v ], [],
        rate => $rate, beta1 => $beta1, beta2 => $beta2, eps => $eps, scale => $scale);
    return;
}

sub argmax_rows ($self, $tensor, $cols) {
    return $self->flat($self->_one(argmax => [ $self->_reshape($tensor, -1, $cols) ], axis => 1));
}

1;
