# Sleeps in many kinds of frame, and each time prints the stack that Ruby itself reports: a line of
# frames, outermost first, each a label, a file and a line number. It starts at a line of input.

def rest
  report(caller_locations(0)) && sleep(0.01)
end

def report(frames)
  frames = frames.reverse.map { |frame| "#{frame.label}|#{frame.path}|#{frame.lineno}" }
  $stdout.syswrite("#{frames.join(';')}\n")
end

module Shop
  class Cart
    def initialize
      rest
    end

    def self.open
      new
    end

    def <=>(_other)
      rest
      0
    end

    def matching
      "text" =~ /t/
      [1].each_index do
        [1].each_index do
          rest
        end
      end
    end
  end

  class Till
    def initialize
      rest
    end
  end
end

def größe_数 = rest

def deep(left) = left.zero? ? rest : deep(left - 1)

$stdout.syswrite("ready\n")
$stdin.gets
cart = Shop::Cart.open
Shop::Till.new
rest
rest
[cart, cart].sort
cart.matching
größe_数
deep(1000)
Thread.new { rest }.join
Fiber.new { rest }.resume
Enumerator.new { |out| out << rest }.next
Process.wait(fork { rest })

# A method so long that its table of lines has several blocks.
eval("def long(x)\n#{"x = x.abs\nrest if [3, 77, 299].include?(x += 1)\n" * 300}end", nil, "long.rb", 1)
long(0)
