# Works for the given milliseconds of CPU time, in calls so short that samples catch frames as
# they come and go. With `eval`, it makes and frees methods whose names say what they call.

def leaf(number) = number + 1

def other_leaf(number) = leaf(number) - 1

def compare(left, right)
  leaf(left) <=> leaf(right)
end

def sorter(list)
  list.sort { |left, right| compare(left, right) }
end

def counter(list)
  count = 0
  count = other_leaf(count) + 1 while count < list.size
end

7.times do |kind|
  eval("def kind_#{kind} = (count = 0; count += 1 while count < 20_000)", nil, __FILE__)
end

def churn(number)
  name = format("made_%06d_%d", number, number % 7)
  maker = Class.new
  maker.class_eval("def #{name} = kind_#{number % 7}", __FILE__)
  maker.new.__send__(name)
  GC.start(full_mark: false) if (number % 16).zero?
end

def main(list, duration, churns)
  stop = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :millisecond) + duration
  number = 0
  while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :millisecond) < stop
    next churn(number += 1) if churns

    sorter(list)
    counter(list)
  end
end

$stdout.syswrite("ready\n")
$stdin.gets
main([5, 3, 8, 1, 9, 2, 7] * 300, Integer(ARGV[0]), ARGV[1] == "eval")
