<?php
// Works for the given milliseconds of CPU time, in calls so short that samples catch frames as
// they come and go. Given a folder, it compiles and frees files whose names say what they call.
// As a web page, it works for 5 ms.

function leaf(int $number): int
{
    return $number + 1;
}

function other_leaf(int $number): int
{
    return leaf($number) - 1;
}

function compare(int $left, int $right): int
{
    return leaf($left) <=> leaf($right);
}

function sorter(array $list): void
{
    usort($list, 'compare');
}

function counter(array $list): void
{
    for ($count = 0; $count < 4 * count($list); $count++) {
        $count = other_leaf($count);
    }
}

function churn(int $kind, string $folder): void
{
    if (!function_exists("kind_$kind")) {
        eval("function kind_$kind() { for (\$count = 0; \$count < 50000; \$count++); }");
        file_put_contents("$folder/made_$kind.php", "<?php kind_$kind();");
    }
    include "$folder/made_$kind.php";
}

function milliseconds(): int
{
    $used = getrusage();
    $seconds = $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec'];
    return $seconds * 1000 + intdiv($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec'], 1000);
}

function main(array $list, int $duration, ?string $folder): void
{
    for ($stop = milliseconds() + $duration, $number = 0; milliseconds() < $stop; $number++) {
        if ($folder) {
            churn($number % 7, $folder);
        } else {
            sorter($list);
            counter($list);
        }
    }
}

if (PHP_SAPI === "cli") {
    echo "ready\n";
    fread(STDIN, 1);
}
main(array_map('crc32', range(1, 500)), (int) ($argv[1] ?? 5), $argv[2] ?? null);
