# Finishes confining a command from inside the sandbox, tells the server, and starts the command.
# It is Perl, with no modules, because every command waits for it and Perl starts far sooner than
# Python. Its arguments, with the numbers of the system calls, come from backend.py.
my ($channel, $port, $ruleset, $seccomp, $close, $sendmsg, $prctl, $capset, $unshare, $count) = splice @ARGV, 0, 10;
my %links = splice @ARGV, 0, 2 * $count;
sub call { my ($number, @values) = @_; syscall($number + 0, @values) >= 0 or die "Call $number: $!\n" }

# Each link is mounted over a file, which bubblewrap cannot do. That takes a namespace of its own,
# in which bubblewrap's mounts are locked. Its capabilities are dropped before the command starts.
if (%links) {
    my ($user, $group) = ($< + 0, $( + 0);
    call($unshare, 0x10020000);      # a user namespace and a mount namespace
    for (["setgroups", "deny"], ["uid_map", "$user $user 1"], ["gid_map", "$group $group 1"]) {
        open my $file, ">", "/proc/self/$_->[0]" or die "No $_->[0]: $!\n";
        syswrite $file, $_->[1] or die "Cannot write $_->[0]: $!\n";
    }
    while (my ($link, $path) = each %links) {
        my $mount = syscall 428, -100, $link, 0x80101;    # open_tree, without following the link
        $mount >= 0 or die "Cannot open $link: $!\n";
        call(429, $mount, "", -100, $path, 4);            # move_mount
    }
    for (my $right = 0; syscall($prctl + 0, 23, $right) >= 0; $right++) { call($prctl, 24, $right) }
    call($capset, pack("L l", 0x20080522, 0), "\0" x 24);
}

# Under Landlock, no namespace has dropped the account's capabilities, so they are dropped here.
if ($seccomp) {
    my $program = pack "H*", $seccomp;
    call($prctl, 38, 1, 0, 0, 0);    # no new privileges
    call($capset, pack("L l", 0x20080522, 0), "\0" x 24);
    call($prctl, 22, 2, pack("Q P", length($program) / 8, $program));
}
if ($ruleset) {
    call(446, $ruleset + 0, 0);      # landlock_restrict_self
    call($close, $ruleset + 0);
}

# The proxy accepts on this socket from outside, so the sandbox needs no relay and no way out.
open my $server, "+<&=", $channel or die "No channel: $!\n";
if ($port) {
    socket(my $listener, 2, 1, 0) or die "No socket: $!\n";
    bind($listener, pack("S n C4 x8", 2, $port, 127, 0, 0, 1)) or die "No port: $!\n";
    listen($listener, 128) or die "Cannot listen: $!\n";
    my ($byte, $rights) = ("!", pack("Q i i i x4", 20, 1, 1, fileno $listener));
    my $vector = pack "P Q", $byte, 1;
    call($sendmsg, $channel + 0, pack("x16 P Q P Q x8", $vector, 1, $rights, 24), 0);
} else {
    syswrite $server, "!";
}
close $server;

setpgrp 0, 0;    # Otherwise `kill 0` would reach the processes that supervise the command.
$SIG{$_} = "DEFAULT" for qw(INT TERM);
delete $ENV{PERL_BADLANG};
exec { $ARGV[0] } @ARGV;
print STDERR "$ARGV[0]: $!\n";
exit 127;
