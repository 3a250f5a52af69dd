using System.Collections.Concurrent;

namespace Tests;

/// <summary>Handlers that say that something they need is down.</summary>
public sealed class OutageTests : Fixture
{
    private readonly Ledger _ledger = new();

    public interface ILedger
    {
        void Book(int number);
    }

    public void An_outage_charges_nothing_keeps_the_order_and_is_shown_also_after_a_restart()
    {
        var shop = Shop();
        shop.Run("queue", "create", "ledger", "--retries", "0", "--retry-cycles", "0");
        Book(100);
        using var host = Host();
        Eventually(() => _ledger.Refusals >= 2 && IsShown(shop));
        Equal(Ledger.FirstRefused, _ledger.Booked.Count);
        _ledger.IsUp = true;
        Eventually(() => _ledger.Booked.Count == 100);
        Equal(Enumerable.Range(0, 100).Select(number => $"{number} at attempt 1"), _ledger.Booked);
        Eventually(() => !IsShown(shop));

        _ledger.IsUp = false;
        shop.Run("queue", "set", "ledger", "--retries", "5");
        Client().Book(100);
        Eventually(() => IsShown(shop));
        shop.RestartWith("");
        Eventually(() => IsShown(shop));
    }

    public void An_outage_ends_with_its_host()
    {
        var shop = Shop();
        using (Host())
        {
            Client().Book(Ledger.FirstRefused);
            Eventually(() => IsShown(shop));
        }

        True(!IsShown(shop), "the outage is still shown");
    }

    private static bool IsShown(Node node) => node.Run("queue", "show", "ledger").Contains("no database");

    private static ILedger Client() => new ChannelFactory<ILedger>(new Endpoint("ledger")).CreateChannel();

    private static void Book(int count) => Enumerable.Range(0, count).ToList().ForEach(Client().Book);

    private ServiceHost Host()
    {
        var host = new ServiceHost(_ledger) { Log = _ => { } };
        host.AddServiceEndpoint(typeof(ILedger), "ledger");
        host.Open();
        return host;
    }

    [ServiceBehavior(ConcurrencyMode = ConcurrencyMode.Multiple)]
    private sealed class Ledger : ILedger
    {
        public const int FirstRefused = 40;

        private int _refusals;
        private volatile bool _isUp;

        public bool IsUp { get => _isUp; set => _isUp = value; }

        public int Refusals => Volatile.Read(ref _refusals);

        public ConcurrentQueue<string> Booked { get; } = new();

        public void Book(int number)
        {
            if (number >= FirstRefused && !IsUp)
            {
                Interlocked.Increment(ref _refusals);
                throw new InvalidOperationException("cannot book", new UnavailableException("no database"));
            }

            Booked.Enqueue($"{number} at attempt {OperationContext.Current!.Message.Attempts}");
        }
    }
}
