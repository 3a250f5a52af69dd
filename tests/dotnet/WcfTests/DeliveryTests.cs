using System.ServiceModel;

namespace Tests;

/// <summary>Order, concurrency and outages.</summary>
public sealed class DeliveryTests : WcfFixture
{
    public void Each_senders_calls_run_in_order_and_senders_run_side_by_side()
    {
        var (shop, hq) = Pair();
        hq.Create("till");
        string[] CallsOf(string sender) => [.. Enumerable.Range(0, 100).Select(number => $"{sender} {number}")];
        foreach (var (node, name) in new[] { (shop, "shop"), (hq, "hq") })
        {
            NodeConnection.Default = node.Connection;
            Array.ForEach(CallsOf(name), Client<ITill>("net.msmq://hq/private/till").Ring);
        }

        // Neither sender's first call ends until the other's has begun.
        using var bothRunning = new Barrier(2);
        using var host = Host<Till>(item => True(!item.EndsWith(" 0", StringComparison.Ordinal) || bothRunning.SignalAndWait(Patience)));
        var calls = Enumerable.Range(0, 200).Select(_ => NextCall()!).ToLookup(call => call.Split(' ')[0]);
        Equal(new[] { CallsOf("shop"), CallsOf("hq") }, new[] { calls["shop"], calls["hq"] });
    }

    public void A_single_threaded_singleton_runs_one_call_at_a_time_over_all_its_queues()
    {
        var shop = Shop();
        string[] queues = ["left", "right"];
        foreach (var queue in queues)
        {
            shop.Create(queue);
            Enumerable.Repeat(queue, 20).ToList().ForEach(Client<ITill>(queue).Ring);
        }

        var (running, overlaps) = (0, 0);
        using var host = Host<SingleTill>(
            _ =>
            {
                Interlocked.Add(ref overlaps, Interlocked.Increment(ref running) - 1);
                Thread.Sleep(10);
                Interlocked.Decrement(ref running);
            },
            host => Array.ForEach(queues, queue => host.AddServiceEndpoint(typeof(ITill), new WaypostBinding(), Address(queue))));
        Array.ForEach(queues, queue => AwaitCount(queue, 0));
        Equal(0, overlaps);
    }

    public void A_host_and_a_proxy_outlast_a_kill_of_their_node()
    {
        var shop = Shop();
        using var host = Host<Till>();
        var till = Client();
        till.Ring("before");
        Expect("before");
        AwaitCount("till", 0);

        shop.Kill();
        var sending = Task.Run(() => till.Ring("during"));
        shop.Start();
        True(sending.Wait(Patience));
        till.Ring("after");
        Expect("during", "after");
        Equal(CommunicationState.Opened, ((ICommunicationObject)till).State);
    }

    public void A_send_that_the_node_does_not_confirm_times_out_and_the_proxy_goes_on()
    {
        var shop = Shop();
        var queue = shop.Create("till");
        var till = Client<ITill>("till");
        var channel = (IContextChannel)till;
        shop.Kill();
        channel.OperationTimeout = TimeSpan.FromMilliseconds(200);
        Contains("may still be stored", Throws<TimeoutException>(() => till.Ring("in doubt")).Message);

        shop.Start();
        channel.OperationTimeout = Patience;
        till.Ring("confirmed");
        True(queue.GetCount() is 1 or 2);
    }

    public void A_host_whose_token_may_only_receive_serves_a_queue_that_exists()
    {
        var shop = Shop();
        var token = shop.Run("token", "create", "clerk", "--rights", "receive", "--queues", "till");
        NodeConnection.Default = new(shop.Url, token);
        Contains("no queue till", Throws<EndpointNotFoundException>(() => Host<Till>()).Message);

        shop.Create("till");
        using var host = Host<Till>();
        NodeConnection.Default = shop.Connection;
        Client().Ring("tea");
        Expect("tea");
        AwaitCount("till", 0);
    }

    public void A_queue_that_is_deleted_faults_its_listener_and_its_callers_are_told()
    {
        Shop();
        using var host = Host<Till>();
        var listener = host.ChannelDispatchers[0].Listener;
        MessageQueue.Delete("till");
        Eventually(() => listener.State == CommunicationState.Faulted);
        Contains("no queue till", Throws<EndpointNotFoundException>(() => Client().Ring("tea")).Message);
    }
}
