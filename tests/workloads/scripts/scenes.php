<?php
// Sleeps in many kinds of frame, and each time prints the stack that PHP itself reports: a line of
// frames, outermost first, each a name, a file and a line number. It starts at a line of input.

namespace Shop;

function rest(): void
{
    report(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS), __LINE__) && usleep(10000);
}

// PHP gives each function with the place that it was called from.
function report(array $calls, int $line): bool
{
    [$frames, $file] = [[], __FILE__];
    foreach ([...$calls, ['function' => '{main}']] as $call) {
        $name = (isset($call['class']) ? strtok($call['class'], "\0") . '::' : '') . $call['function'];
        if (in_array($name, ['Fiber::start', 'Fiber::resume'])) {
            break;
        }
        $frames[] = ($name === 'eval' ? '{main}' : $name) . "|$file|$line";
        [$file, $line] = [$call['file'] ?? '', $call['line'] ?? 0];
    }
    echo implode(';', array_reverse($frames)), "\n";
    return true;
}

class Cart
{
    public function __construct()
    {
        rest();
    }

    public static function open(): self
    {
        return new self();
    }

    public function __get(string $name): int
    {
        rest();
        return 0;
    }
}

class Till
{
    public function __construct()
    {
        rest();
    }
}

function compare(int $left, int $right): int
{
    rest();
    return $left <=> $right;
}

function größe_数(): void
{
    rest();
}

function deep(int $left): void
{
    $left === 0 ? rest() : deep($left - 1);
}

function inner(): \Generator
{
    rest();
    yield 1;
    rest();
}

function middle(): \Generator
{
    yield from inner();
}

function outer(): \Generator
{
    yield from middle();
}

function in_fiber(): void
{
    rest();
    \Fiber::suspend();
    rest();
}

echo "ready\n";
fread(STDIN, 1);
$cart = Cart::open();
new Till();
rest();
rest();
$list = [1, 2];
usort($list, 'Shop\compare');
$cart->missing;
größe_数();
deep(1000);
array_map(fn () => rest(), [1]);
new class () {
    public function __construct()
    {
        rest();
    }
};
foreach (outer() as $value) {
    rest();
}
$fiber = new \Fiber('Shop\in_fiber');
$fiber->start();
$fiber->resume();
eval('\Shop\rest();');
if (pcntl_fork() === 0) {
    rest();
    exit(0);
}
pcntl_wait($status);
